import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shared():
    """The folder of published cases, which is kept outside the project."""
    if "NETWRIGHT_CASES" not in os.environ:
        pytest.skip("NETWRIGHT_CASES does not name the folder of published cases")
    return Path(os.environ["NETWRIGHT_CASES"])
