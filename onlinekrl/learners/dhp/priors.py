"""How far the kernels of a learned model may bend it.

Kernels and affine part can explain the same motion, so free kernels leave the linearisation ill determined by noisy
data. They are held in where the data cannot tell, and freed again when it can.
"""

from onlinekrl.linear import rls
from onlinekrl.native.compiler import inline, outline
from onlinekrl.native.memory import Array

FREE, HELD = 3.0, 0.03  # Prior variances of a kernel's weight, in units of the noise's.
BEND = 0.001  # With noisy sensors, the prior over the square of the fastest motion: that can be far below the noise.
NEEDED = 9.0  # A weight with this square of standard errors is not held in.


@inline
def for_motion(motion: float) -> float:
    """The prior under sensor noise, given the largest squared change per sample, in variances."""
    return min(FREE, BEND * motion + 1e-8)


@inline
def for_white_noise(fit: rls.LeastSquares, c: int, noise: Array) -> float:
    """Regressor c's prior while the affine part leaves nothing but process noise."""
    needed = False
    for i in range(len(noise)):
        needed |= fit.weights[i, c] ** 2 > NEEDED * noise[i] * fit.covariance[c, c]
    return fit.prior[c] if needed else HELD


@outline
def revise(fit: rls.LeastSquares, c: int, wanted: float, live: int, spare: Array) -> None:
    """Change regressor c's prior, unless it is near what is `wanted`. `spare` is a row of zeros, and is left so."""
    if 0.5 * wanted < fit.prior[c] < 2.0 * wanted:
        return
    if c < live and wanted < fit.prior[c]:  # The added precision is a reading of 0 for this weight.
        spare[c] = 1.0
        spread, spare[c] = rls.variance(fit, spare, live), 0.0
        for i in range(len(fit.error)):
            fit.error[i] = -fit.weights[i, c]
        rls.absorb(fit, live, spread, 1.0, 1.0 / wanted - 1.0 / fit.prior[c])
    else:
        fit.covariance[c, c] = fit.covariance[c, c] + wanted - fit.prior[c] if c < live else wanted
    fit.prior[c] = wanted
