import subprocess
import sys

import numpy as np
import pytest
import torch
from onnx_graphs import assert_agrees
from sklearn import preprocessing
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_selection import SelectFromModel
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline, make_union
from torch import nn

from netwright import InputError, load

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

POINTS = np.random.default_rng(0).normal(1, 2, (40, 3))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def sequential():
    norm, shared = nn.BatchNorm1d(4), nn.Linear(4, 4, bias=False)
    nn.init.normal_(norm.weight)
    nn.init.normal_(norm.bias)
    norm(torch.randn(8, 4))
    block = nn.Sequential(nn.Linear(3, 4), norm, nn.LeakyReLU(0.2), nn.Dropout())
    rest = shared, nn.Tanh(), shared, nn.ReLU(), nn.PReLU(), nn.Identity(), nn.Linear(4, 2)
    return nn.Sequential(nn.Flatten(), block, *rest, nn.Sigmoid()).eval()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_a_sequential(dtype, tolerance):
    model, points = sequential().to(dtype), torch.tensor(POINTS, dtype=dtype)
    np.testing.assert_allclose(load(model)(points.numpy()), model(points).detach(), atol=tolerance)


def test_a_linear_module_keeps_its_weights():
    model = nn.Linear(3, 2)
    (layer,) = load(model).layers
    np.testing.assert_array_equal(layer.weight, model.weight.detach().numpy(), strict=True)


class Residual(nn.Sequential):
    def forward(self, x):
        return x + super().forward(x.view(x.size(0), -1)).view_as(x)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("opset", [9, 13, 20])
@pytest.mark.parametrize("axes", [None, {"x": {0: "n"}}])
def test_what_pytorch_exports(opset, axes, tmp_path):
    block = Residual(nn.Linear(3, 5), nn.ReLU6(), nn.Linear(5, 3))
    model, path = nn.Sequential(block, sequential()).eval(), tmp_path / "f.onnx"
    names = {"input_names": ["x"], "dynamic_axes": axes}
    torch.onnx.export(model, torch.ones(4, 1, 3), path, dynamo=False, opset_version=opset, **names)
    assert_agrees(load(path), path, 4)


def regressor(activation="relu", kind=MLPRegressor):
    return kind(hidden_layer_sizes=(5, 4), activation=activation, max_iter=3, random_state=0)


@pytest.mark.parametrize(
    "model",
    [
        *map(regressor, ["relu", "tanh", "logistic", "identity"]),
        make_pipeline(preprocessing.StandardScaler(), "passthrough", regressor()),
        make_pipeline(preprocessing.StandardScaler(with_mean=False), regressor()),
        make_pipeline(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler(), regressor()),
        make_pipeline(preprocessing.MinMaxScaler((-1, 2)), regressor()),
        make_pipeline(preprocessing.StandardScaler(), PCA(2), regressor()),
        make_pipeline(SimpleImputer(), PCA(2, whiten=True), regressor()),
        make_pipeline(make_union(TruncatedSVD(1), "passthrough"), Ridge()),
        make_pipeline(SelectFromModel(Ridge(), max_features=1), LinearRegression()),
        make_pipeline(
            ColumnTransformer(
                [
                    ("a", make_pipeline(preprocessing.StandardScaler(), PCA(1)), [2, 0]),
                    ("b", preprocessing.RobustScaler(), []),
                    ("c", "drop", [0]),
                ],
                remainder="passthrough",
                transformer_weights={"a": 0.3},
            ),
            regressor(),
        ),
    ],
)
def test_a_fitted_regressor(model):
    model.fit(POINTS, POINTS[:, :2] ** 2)
    np.testing.assert_allclose(load(model)(POINTS), model.predict(POINTS), atol=1e-13)


def hooked():
    model = nn.Linear(1, 1)
    model.register_forward_hook(lambda module, x, y: 2 * y)
    return model


def diverged():
    model = nn.Sequential(nn.Linear(1, 1))
    nn.init.constant_(model[0].bias, np.nan)
    return model


def fitted(*steps):
    return make_pipeline(*steps).fit(POINTS, POINTS[:, 0] > 0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: 3, "not int"),
        (lambda: nn.Sequential(nn.Linear(1, 1), nn.Mish()), r"Mish \(model\[1\]\) is not supp"),
        (lambda: Residual(nn.Linear(1, 1)), "Residual.*not supported"),
        (lambda: nn.Sequential(nn.ReLU()), "no Linear"),
        (lambda: nn.Sequential(nn.Linear(1, 2), nn.Linear(3, 1)), "do not fit"),
        (
            lambda: nn.Sequential(nn.Linear(1, 2), nn.BatchNorm1d(2, track_running_stats=False)),
            "its batch",
        ),
        (hooked, "hooks"),
        (diverged, r"model\[0\]\): its bias holds NaN"),
        (regressor, "not fitted"),
        (lambda: fitted(preprocessing.PolynomialFeatures(), regressor()), "PolynomialFeatures"),
        (lambda: fitted(SimpleImputer(missing_values=0), regressor()), "SimpleImputer is not"),
        (lambda: fitted(preprocessing.FunctionTransformer(abs), Ridge()), "FunctionTransformer is"),
        (lambda: make_pipeline(PCA(3), fitted(regressor())), "PCA is not fitted"),
        (lambda: make_pipeline(fitted(PCA(2)), fitted(regressor())), "do not fit"),
        (lambda: fitted(preprocessing.Normalizer(), regressor()), "Normalizer"),
        (lambda: fitted(preprocessing.MinMaxScaler(clip=True), regressor()), "without clipping"),
    ],
)
def test_other_objects_are_refused(make, message):
    with pytest.raises(InputError, match=message):
        load(make())


def test_neither_library_is_imported():
    code = "import sys, netwright; netwright.load; print({'torch', 'sklearn'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
