"""Share the cases of one test between the quick run and the long one."""

import pytest


def quick_then_long(cases, quick):
    """The first `quick` cases as they are, and the others marked `long`. A tuple is several
    arguments."""
    cases = list(cases)
    rows = (case if isinstance(case, tuple) else [case] for case in cases[quick:])
    return [*cases[:quick], *(pytest.param(*row, marks=pytest.mark.long) for row in rows)]
