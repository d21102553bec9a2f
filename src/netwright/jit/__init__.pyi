from .dispatch import compiled as compiled
from .kernels import intrinsic as intrinsic, standalone as standalone, subroutine as subroutine
