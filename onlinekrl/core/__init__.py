"""The compiled core: pure functions over named tuples of preallocated arrays."""
