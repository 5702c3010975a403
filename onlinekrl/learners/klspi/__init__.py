"""Kernel least-squares policy iteration, and KLSTD. Start at `iteration`."""
