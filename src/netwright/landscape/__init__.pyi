from .descent.descend import descent_path as descent_path
from .descent.path import DescentPath as DescentPath
from .teacher.experiment import teacher_student as teacher_student
from .valleys.valley import Valley as Valley, valley as valley
from .verdicts import check as check
from .wide.features import (
    random_feature_rate as random_feature_rate,
    random_features as random_features,
)
from .wide.kernels import limiting_kernel as limiting_kernel, tangent_kernel as tangent_kernel
from .wide.networks import random_network as random_network
from .wide.regimes import train_wide as train_wide
from .wide.training import gradient_descent as gradient_descent, step_bound as step_bound
