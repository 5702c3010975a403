"""The clustering-distance check of Zhu et al. (2017): equations S1 and S2 in docs/papers/zhu2017-sarsa.md."""

from onlinekrl.kernels.dictionary import Dictionary
from onlinekrl.kernels.features import Features
from onlinekrl.kernels.gaussian import HORIZON2, gaussian
from onlinekrl.native.compiler import inline
from onlinekrl.native.lanes import at_most, splat


@inline
def is_new(d: Dictionary, f: Features) -> bool:
    """Whether a located state should become a centre: in feature space, it is too far from the nearest."""
    k = gaussian(splat(f.info.distance2), 0.0, HORIZON2)  # (S1) for the nearest centre; 0 if there is none
    return not at_most(2.0 - 2.0 * k, d.info.threshold)  # (S2) 2 - 2k > threshold
