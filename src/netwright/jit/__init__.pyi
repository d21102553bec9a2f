from .dispatch import compiled as compiled
from .kernels import (
    bound as bound,
    intrinsic as intrinsic,
    standalone as standalone,
    subroutine as subroutine,
)
