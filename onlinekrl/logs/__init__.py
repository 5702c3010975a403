"""Reading a CSV log."""
