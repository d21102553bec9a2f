"""Share the cases of one test between the quick run and the long one."""

import pytest


def quick_then_long(cases, quick):
    """The first `quick` cases as they are, and the others marked `long`."""
    cases = list(cases)
    return [*cases[:quick], *(pytest.param(case, marks=pytest.mark.long) for case in cases[quick:])]
