"""What PyTorch's two exporters and skl2onnx write, against onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from onnx_graphs import Graph, assert_agrees
from sklearn import decomposition, linear_model, preprocessing, svm
from sklearn.compose import make_column_transformer
from sklearn.ensemble import VotingRegressor
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.nn import functional

from netwright import InputError, load
from netwright.network.source import Runtime

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters', and those of short training

POINTS = np.random.default_rng(0).normal(size=(40, 4)).astype(np.float32)
VALUES = POINTS @ [1.0, 2, 3, 4]
ML = {"domain": "ai.onnx.ml"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "f.onnx"


class Images(nn.Module):
    """Every operator at once, since each export is slow."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.stem[1].running_mean.normal_()
        self.residual = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=2, bias=False)
        self.planes = nn.ModuleList(
            [
                *(nn.Conv2d(4, 1, 3, 2, 1, padding_mode=k) for k in ("reflect", "replicate")),
                nn.Conv2d(4, 1, 3, 2, 1, padding_mode="circular"),
                nn.Conv2d(4, 1, 2, padding="same"),
                nn.Sequential(nn.ConstantPad2d((1, -1, 0, 2), 0.5), nn.MaxPool2d(2)),
                nn.MaxPool2d(3, 2, 1, ceil_mode=True),
                nn.MaxPool2d(2, 2, dilation=2),
                nn.AvgPool2d(3, 2, 1),
                nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
                *(nn.AdaptiveAvgPool2d(1), nn.AdaptiveAvgPool2d(2), nn.Hardsigmoid()),
            ]
        )
        self.line = nn.Sequential(nn.Conv1d(4, 2, 3, 2), nn.MaxPool1d(2), nn.AvgPool1d(2))
        self.volume = nn.Sequential(nn.Conv3d(1, 1, 2), nn.MaxPool3d(2), nn.AvgPool3d((1, 2, 2)))

    def forward(self, x):
        x = self.stem(x.permute(0, 3, 1, 2))
        x = functional.relu(self.residual(x) + x)
        rows = x.flatten(2)
        parts = [
            *(each(x) for each in self.planes),
            *(self.line(rows), self.volume(x[:, None])),
            *(x.amax((2, 3)), x.amin(1), rows.max(2).values, rows.min(1, keepdim=True).values),
            torch.linalg.vector_norm(rows - 0.2, 1, dim=2),
        ]
        return torch.cat([each.flatten(1) for each in parts], 1)


@pytest.mark.long
@pytest.mark.parametrize(
    "options",
    [
        {"dynamo": True},
        {"dynamo": False},
        {"dynamo": False, "opset_version": 13, "do_constant_folding": False},
    ],
    ids=str,
)
def test_what_pytorch_writes(options, path):
    torch.manual_seed(0)
    torch.onnx.export(Images().eval(), (torch.ones(1, 6, 6, 2),), path, **options)
    assert_agrees(load(path), path)


def test_modules_as_functions_and_a_padding_that_onnxruntime_lacks(path):
    torch.manual_seed(0)
    same = nn.Conv1d(1, 2, 2, padding="same", dilation=3)
    model = nn.Sequential(same, nn.LeakyReLU(0.3), nn.Flatten(), nn.Linear(8, 2), nn.LeakyReLU(0.1))
    points, local = torch.tensor(POINTS[:, None]), {nn.Conv1d, nn.LeakyReLU, nn.Linear}
    torch.onnx.export(model, points[:1], path, dynamo=False, export_modules_as_functions=local)

    assert onnx.load(path).functions
    np.testing.assert_allclose(load(path)(POINTS), model(points).detach(), atol=1e-6)


def regressor(*steps):
    return make_pipeline(*steps, MLPRegressor(hidden_layer_sizes=(3,), max_iter=2, random_state=0))


def exported(model, points, targets, path, **options):
    from skl2onnx import to_onnx

    onnx.save(to_onnx(model.fit(points, targets), points[:1], **options), path)
    return path


@pytest.mark.long
@pytest.mark.parametrize(
    "model",
    [
        regressor(preprocessing.StandardScaler(), decomposition.PCA(2)),
        regressor(SimpleImputer(), decomposition.PCA(2, whiten=True)),
        regressor(preprocessing.MinMaxScaler(clip=True), decomposition.TruncatedSVD(2)),
        regressor(preprocessing.RobustScaler(), preprocessing.MaxAbsScaler()),
        regressor(SelectKBest(f_regression, k=2), preprocessing.Binarizer(threshold=0.3)),
        regressor(
            make_column_transformer(
                (preprocessing.StandardScaler(), [2, 0]), (decomposition.PCA(1), [1, 3])
            )
        ),
        VotingRegressor([("a", linear_model.Ridge()), ("b", svm.LinearSVR())]),
    ],
)
def test_what_skl2onnx_writes_for_a_regressor(model, path):
    network = load(exported(model, POINTS, VALUES, path))

    assert_agrees(network, path, 3)
    np.testing.assert_allclose(network(POINTS)[:, 0], model.predict(POINTS), atol=1e-4)
    np.testing.assert_allclose(network.source.run(POINTS, Runtime()), network(POINTS), atol=1e-4)


@pytest.mark.long
def test_the_columns_of_a_data_frame_name_the_inputs(path):
    table = pd.DataFrame(POINTS, columns=["a", "b", "c", "d"])
    scaled = (preprocessing.StandardScaler(), ["c", "a"])
    model = regressor(make_column_transformer(scaled, remainder="passthrough"))

    for network in load(exported(model, table, VALUES, path)), load(model):
        assert network.inputs == ("a", "b", "c", "d")
        np.testing.assert_allclose(network(POINTS)[:, 0], model.predict(table), atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize("cuts", [[0], [-2, 2]])
@pytest.mark.parametrize(
    "model",
    [
        MLPClassifier(hidden_layer_sizes=(3,), max_iter=2, random_state=0),
        linear_model.LogisticRegression(),
        svm.LinearSVC(),
    ],
)
def test_a_classifier_gives_its_scores(model, cuts, path):
    exported(model, POINTS, np.array(["p", "q", "r"])[np.digitize(VALUES, cuts)], path)
    _, scores = onnxruntime.InferenceSession(path).run(None, {"X": POINTS})
    table = [list(row.values()) if isinstance(row, dict) else row for row in scores]

    np.testing.assert_allclose(load(path)(POINTS), table, atol=1e-5)


@pytest.mark.long
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (preprocessing.PolynomialFeatures(), "ReduceProd"),
        (preprocessing.Normalizer(), "Normalizer"),
        (SimpleImputer(missing_values=0.0), "Imputer.*replaces the number 0"),
    ],
)
def test_other_steps_are_refused_by_name(step, message, path):
    with pytest.raises(InputError, match=message):
        load(exported(regressor(step), POINTS, VALUES, path))


@pytest.mark.parametrize("shape", [["n", 3], [3]])
def test_the_operators_of_skl2onnx(shape, path):
    g = Graph()
    x = g("ArrayFeatureExtractor", g.input(*shape), [[2, 0, 2]], **ML)
    x = g("Imputer", x, imputed_value_floats=[1.0], replaced_value_float=np.nan, **ML)
    x = g("Concat", x, g("Binarizer", x, threshold=0.3, **ML), axis=1)
    y = g("LinearRegressor", x, coefficients=g.normal(12), intercepts=[1.0, 2.0], targets=2, **ML)
    assert_agrees(load(g.save(path, y)), path)


def classifier(path, outputs, **attributes):
    g = Graph()
    numbers = {"coefficients": g.normal(8), "intercepts": [0.5, 1.0], "classlabels_ints": [3, 7]}
    ends = g("LinearClassifier", g.input("n", 4), outputs=2, **numbers | attributes, **ML)
    model = onnx.load(g.save(path, *ends[:outputs]))
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_a_label_is_no_output(transform, path):
    classifier(path, 2, post_transform=transform)
    _, scores = onnxruntime.InferenceSession(path).run(None, {"x0": POINTS})
    np.testing.assert_allclose(load(path)(POINTS), scores, atol=1e-5)


@pytest.mark.parametrize(
    ("outputs", "attributes", "message"),
    [
        (1, {}, r"ArgMax \(node 'n0'\)"),
        (2, {"post_transform": "PROBIT"}, "PROBIT is not supported"),
        (2, {"coefficients": [1.0] * 4}, "one row of 4 coefficients for each output"),
        (2, {"coefficients": [np.nan] * 8}, "NaN"),
    ],
)
def test_other_classifiers_are_refused(outputs, attributes, message, path):
    with pytest.raises(InputError, match=message):
        load(classifier(path, outputs, **attributes))
