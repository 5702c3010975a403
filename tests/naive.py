"""Slow, obvious versions of the maths, to test the compiled code against."""

import numpy as np


def squared_distances(x, centers, widths, periods=None):
    difference = x - centers
    for i, period in enumerate(periods or ()):
        if period:
            difference[:, i] = (difference[:, i] + period / 2) % period - period / 2
    return ((difference / widths) ** 2).sum(1)


def features(x, centers, widths, periods=None, cutoff=0.0, normalize=True):
    d2 = squared_distances(x, centers, widths, periods)
    relative = np.exp((d2.min(initial=np.inf) - d2) / 2)
    kernel = np.where(relative < cutoff, 0.0, relative if normalize else np.exp(-d2 / 2))
    return kernel / kernel.sum() if normalize and len(kernel) else kernel


def online_lambda_return(start, steps, gamma, lam):
    """The forward view: replay an episode from its starting weights, toward the returns of the data so far.

    `start` is (centres, actions). Each step is (features, action, each action's step size, reward, next value).
    """
    targets, target = [], steps[-1][4]
    for *_, reward, bootstrap in reversed(steps):
        target = reward + gamma * ((1 - lam) * bootstrap + lam * target)
        targets.insert(0, target)
    weights = start.copy()
    for (f, action, alpha, *_), target in zip(steps, targets, strict=True):
        f = np.pad(f, (0, len(weights) - len(f)))
        weights += (target - f @ weights[:, action]) * np.outer(f, alpha)
    return weights
