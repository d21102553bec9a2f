from .distances import (
    Distance as Distance,
    hausdorff as hausdorff,
    sphere_distance as sphere_distance,
)
from .networks import from_network as from_network, to_network as to_network
from .pruning import Pruned as Pruned, prune as prune
from .zonotope import Zonotope as Zonotope, zonoid_gap as zonoid_gap
