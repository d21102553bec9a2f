"""Once its kernels are cached, an easy verification loads neither Numba nor SciPy."""

import subprocess
import sys

import pytest

CODE = """
import sys, numpy as np, netwright
random = np.random.default_rng(0)
hidden = netwright.Layer(random.normal(size=(20, 3)), np.zeros(20), "tanh")
network = netwright.Network([hidden, netwright.Layer(np.full((1, 20), 0.01), [0.0], "identity")])
result = netwright.verify.check_formula(network, "x*y*z", dict.fromkeys("xyz", (0, 1)), 2.0)
print(result.verdict, sorted({"numba", "scipy"} & set(sys.modules)))
"""


@pytest.mark.long
def test_a_second_run_imports_no_compiler():
    for _ in range(2):
        said = subprocess.check_output([sys.executable, "-c", CODE], text=True, timeout=600)

    assert said == "proved []\n"
