"""The parts of `profiling/loops.py`."""
