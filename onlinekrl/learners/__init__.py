"""The learners: in each folder, the paper's algorithm, what the defaults add, and the class."""
