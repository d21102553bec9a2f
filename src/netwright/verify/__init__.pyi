from .certificates import check_certificate as check_certificate
from .formulas import check_formula as check_formula
from .inspection import Inspection as Inspection, inspect as inspect
from .instances import (
    InstanceResult as InstanceResult,
    check_batch as check_batch,
    check_instance as check_instance,
)
from .line.counting import count_pieces as count_pieces
from .outcome import Verdict as Verdict, Verification as Verification
from .properties import check_property as check_property
