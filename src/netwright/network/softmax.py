"""A classifier's last step, which takes all of its logits together.

It is no row of the table of activations, whose functions each take one sum. So a layer that ends in
it has no groups of units, and asking for them raises `refusal`: code that does not know the softmax
cannot pass over it.
"""

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.rigor.interval import Interval
from netwright.rigor.matrices import total
from netwright.rigor.roundoff import quiet

SOFTMAXES = {"softmax": "Softmax", "log_softmax": "LogSoftmax"}  # as ONNX and PyTorch call them


def refusal(name: str) -> InputError:
    return InputError(
        f"the network ends in {name}, which is not supported here; use its logits, which are "
        f"`network.logits` in Python, or export the model without its last step"
    )


@quiet
def apply_softmax(name: str, logits: Floats) -> Floats:
    """Along the last axis, in the dtype of `logits`."""
    shifted = logits - logits.max(axis=-1, keepdims=True)
    powers = np.exp(shifted)
    sums = powers.sum(axis=-1, keepdims=True)
    return np.asarray(powers / sums if name == "softmax" else shifted - np.log(sums))


def enclose_softmax(name: str, logits: Interval) -> Interval:
    """Enclose it on a box (classes,), as 1/(1 + Σ exp(zⱼ - zᵢ)) over the other classes j."""
    from netwright.rigor.balls import monotone

    count, top = len(logits.lo), np.nan_to_num(logits.hi.max(), posinf=0.0, neginf=0.0)
    powers = monotone(lambda z: z.exp(), logits - float(top), rising=True).clip(0.0, np.inf)
    others = [total(powers[np.arange(count) != k])[None] for k in range(count)]
    inverse = (Interval.concatenate(others) / powers).clip(0.0, np.inf) + 1.0
    if name == "softmax":
        return (1.0 / inverse).clip(0.0, 1.0)
    return -monotone(lambda x: x.log(), inverse, rising=True).clip(0.0, np.inf)


def softmax_lipschitz(name: str, classes: int) -> Interval:
    """Bound the spectral norm of its Jacobian.

    That is diag p - ppᵀ, whose row i sums to 2pᵢ(1 - pᵢ) in size, or else I - 1pᵀ. The second takes
    v to v - (p·v)1, whose squared norm is convex in p and so at most Σⱼ(vⱼ - vᵢ)² ≤ n‖v‖².
    """
    return Interval(0.5) if name == "softmax" else Interval(float(classes)).sqrt()
