"""Learning weights on features: the true online update, and least squares."""
