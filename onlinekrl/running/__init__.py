"""The closed loop, and what is built on it: training, scoring and collecting."""
