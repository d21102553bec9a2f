"""Characteristics dx/dt = c(x, t, μ), many at once, by Dormand and Prince's method of order 8."""

import numpy as np
from scipy.integrate import DOP853

from netwright.arrays import Floats
from netwright.errors import UnreachableError
from netwright.rom.equations.setting import Field

_CHUNK = 4096
_MOST_STEPS = 2000  # along one characteristic
_MOST_WORK = 60_000_000  # steps, over all characteristics of one flow


class Flow:
    def __init__(self, speed: Field) -> None:
        self.speed, self._work = speed, 0

    def forward(self, x: Floats, params: Floats, accuracy: float) -> Floats:
        """Where each x (n,) at time 0 is at the time params[:, 0]."""
        return self._follow(x, params, accuracy, False)

    def back(self, x: Floats, params: Floats, accuracy: float) -> Floats:
        """Where each x at the time params[:, 0] was at time 0."""
        return self._follow(x, params, accuracy, True)

    def _follow(self, x: Floats, params: Floats, accuracy: float, back: bool) -> Floats:
        chunks = (slice(start, start + _CHUNK) for start in range(0, len(x), _CHUNK))
        return np.concatenate([self._chunk(x[c], params[c], accuracy, back) for c in chunks])

    def _chunk(self, x: Floats, params: Floats, accuracy: float, back: bool) -> Floats:
        now, times = np.array(params, order="F"), params[:, 0]
        rate = -times if back else times

        def slope(share: float, moved: Floats) -> Floats:
            now[:, 0] = times * (1 - share if back else share)
            return np.asarray(self.speed(x + moved, now) * rate)

        # The solver controls the root mean square over the chunk, not the largest error.
        with np.errstate(all="ignore"):
            solver = DOP853(slope, 0, np.zeros(len(x)), 1, rtol=2.3e-14, atol=accuracy / 300)
            for _ in range(_MOST_STEPS):
                if solver.status != "running" or not np.isfinite(solver.f).all():
                    break
                solver.step()
                self._work += len(x)
        if self._work > _MOST_WORK:
            raise UnreachableError(
                f"the characteristics take more than {_MOST_WORK:,} steps: {self.speed.role} is "
                "stiff or rough, or has too many parameters; raise the tolerance"
            )
        if solver.status != "finished":
            worst = int(np.nan_to_num(np.abs(solver.f), nan=np.inf).argmax())
            raise UnreachableError(
                f"the characteristic through x={x[worst]:.6g} cannot be followed past "
                f"x={x[worst] + solver.y[worst]:.3g}, t={now[worst, 0]:.3g}: {self.speed.role} is "
                "too large or too rough there; shorten the range of t"
            )
        return np.asarray(x + solver.y)
