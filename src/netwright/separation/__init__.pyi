from .families.bounds import (
    separating_dimension as separating_dimension,
    shallow_bound as shallow_bound,
)
from .families.separate import Separation as Separation, separate as separate
from .families.targets import HardTarget as HardTarget
from .flattening.flatten import Flattening as Flattening, flatten as flatten
from .flattening.radial import flatten_radial as flatten_radial
from .flattening.regions import Ball as Ball, Gaussian as Gaussian
from .sampling.cube import barron_constants as barron_constants, shallow_on_cube as shallow_on_cube
from .sampling.sphere import (
    shallow_on_sphere as shallow_on_sphere,
    trial_on_sphere as trial_on_sphere,
)
from .sampling.spread import SpreadHarmonic as SpreadHarmonic
