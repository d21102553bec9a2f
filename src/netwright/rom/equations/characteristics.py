"""Characteristics dx/dt = c(x, t, μ), many at once, by Dormand and Prince's method of order 8."""

import numpy as np
from scipy.integrate import DOP853

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.rom.equations.setting import Field

_CHUNK = 4096
_MOST_STEPS = 3000


def follow(speed: Field, x: Floats, params: Floats, accuracy: float, *, back: bool) -> Floats:
    """Where each x (n,) at time 0 is at time params[:, 0]; with `back`, the other way round."""
    chunks = (slice(start, start + _CHUNK) for start in range(0, len(x), _CHUNK))
    return np.concatenate([_chunk(speed, x[c], params[c], accuracy, back) for c in chunks])


def _chunk(speed: Field, x: Floats, params: Floats, accuracy: float, back: bool) -> Floats:
    now, times = np.array(params, order="F"), params[:, 0]
    rate = -times if back else times

    def slope(share: float, moved: Floats) -> Floats:
        now[:, 0] = times * (1 - share if back else share)
        return np.asarray(speed(x + moved, now) * rate)

    # The solver controls the root mean square over the chunk, not the largest error.
    with np.errstate(all="ignore"):
        solver = DOP853(slope, 0, np.zeros(len(x)), 1, rtol=2.3e-14, atol=accuracy / 300)
        for _ in range(_MOST_STEPS):
            if solver.status != "running" or not np.isfinite(solver.f).all():
                break
            solver.step()
    if solver.status != "finished":
        worst = int(np.nan_to_num(np.abs(solver.f), nan=np.inf).argmax())
        raise UnreachableError(
            f"the characteristic through x={x[worst]:.6g} cannot be followed past "
            f"x={x[worst] + solver.y[worst]:.3g}, t={now[worst, 0]:.3g}: {speed.role} is too "
            "large or too rough there; shorten the range of t"
        )
    return np.asarray(x + solver.y)
