"""Which claims about a classifier's outputs are the same claims about its logits.

A softmax keeps the order of the logits. A log-softmax takes the same amount from each, which drops
out of any sum whose coefficients add up to 0.
"""

from netwright.errors import InputError
from netwright.formats.vnnlib import Condition, Property


def check_comparisons(softmax: str, wanted: Property) -> None:
    """Refuse a property unless each condition holds of the logits just where it does of outputs."""
    conditions = {id(c): c for case in wanted.cases for clause in case.clauses for c in clause}
    for condition in conditions.values():
        if not _is_kept(softmax, condition):
            used = ", ".join(f"Y_{k}" for k in sorted(condition.outputs)[:4])
            raise InputError(
                f"the network ends in {softmax}, so only comparisons such as (<= Y_0 Y_1) can be "
                f"verified, and a condition on {used} is none; state it on the logits, and "
                f"export the model without its last step"
            )


def _is_kept(softmax: str, condition: Condition) -> bool:
    weights = [weight for weight in condition.outputs.values() if weight]
    if sum(weights) or not weights:
        return not weights
    is_plain = len(weights) == 2 and not condition.constant and not any(condition.inputs.values())
    return is_plain or softmax == "log_softmax"
