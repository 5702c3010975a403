"""Kernel true online Sarsa(lambda) and TD(lambda). Start at `algorithm`."""
