from .continuation import Homotopy as Homotopy, homotopy as homotopy
from .learning import lista as lista
from .stein import Transport as Transport, svgd as svgd
from .stein_steps import SteinMap as SteinMap
from .thresholding import ista as ista
