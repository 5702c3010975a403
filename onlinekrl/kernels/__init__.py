"""From a state to its features: scales, kernels, the nearest centre, and choosing centres."""
