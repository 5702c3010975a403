"""The learned plant: a Bayesian regression on readings, actions and their recent past."""
