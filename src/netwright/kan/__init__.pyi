from .compilation import compile as compile
from .conversion import formulas as formulas, to_network as to_network
from .kolmogorov import Superposition as Superposition, superposition as superposition
from .layer import KANLayer as KANLayer
from .model import KAN as KAN, from_pykan as from_pykan, load as load
