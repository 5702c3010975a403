"""Least-squares learning from a batch of transitions: the maths behind `KLSPI`, `KLSTD` and the LSPI baseline."""
