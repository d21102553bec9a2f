from .analysis import Spectrum as Spectrum, spectrum as spectrum
from .counting import (
    dimension as dimension,
    invariant_dimension as invariant_dimension,
    log_dimension as log_dimension,
)
from .eigenvalues import (
    funk_hecke as funk_hecke,
    log_funk_hecke as log_funk_hecke,
    zonal_gamma1 as zonal_gamma1,
)
from .polynomials import (
    gegenbauer as gegenbauer,
    log_gegenbauer as log_gegenbauer,
    quadrature as quadrature,
)
from .projection import project as project
