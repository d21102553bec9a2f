"""Read networks from PyTorch and scikit-learn objects.

Whoever holds such an object has imported its library, so neither is imported here.
"""

import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import getattr_static
from typing import Any, NamedTuple

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError, naming
from netwright.formats.symbolic.allowance import Allowance
from netwright.formats.symbolic.signals import Tensor
from netwright.formats.symbolic.wiring import Direct, ExtremeValuesError, Wiring
from netwright.network.activations import ACTIVATIONS
from netwright.network.network import Network, with_last
from netwright.network.softmax import SOFTMAXES
from netwright.network.source import Runtime
from netwright.rigor.midpoint_radius import normalising_scale, reciprocal

# What a call or a prediction passes through. A subclass that replaces one is another function.
_TORCH_METHODS = ("__call__", "_wrapped_call_impl", "_call_impl", "forward")
_SKLEARN_METHODS = (
    "predict",
    "_predict",
    "predict_proba",
    "_forward_pass_fast",
    "_decision_function",
    "transform",
    "_transform",
    "_iter",
    "_hstack",
)
_TORCH_ACTIVATIONS = {r.torch_module: name for name, r in ACTIVATIONS.items() if r.torch_module}
_SKLEARN_ACTIVATIONS = {"identity": None, "relu": "relu", "tanh": "tanh", "logistic": "sigmoid"}
_TORCH_MODULES = (
    *("Sequential", "Linear", "BatchNorm1d", "Flatten", "Dropout", "Identity"),
    *("LeakyReLU", "PReLU", "GELU", "ELU", "Softplus", *_TORCH_ACTIVATIONS, *SOFTMAXES.values()),
)
_SCALERS = ("StandardScaler", "MinMaxScaler", "MaxAbsScaler", "RobustScaler")
_LINEAR_MODELS = (
    *("LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV"),
    *("BayesianRidge", "HuberRegressor", "SGDRegressor"),
)


class _Step(NamedTuple):
    """A method of `Wiring`, and its arguments after the signal.

    Or else "join", whose arguments are pairs of columns and their steps, to be put side by side.
    """

    method: str
    arguments: tuple[Any, ...]
    label: str = ""


def read_object(model: object) -> Network:
    """Give the function that `model` computes when it predicts."""
    with naming(f"cannot load this {type(model).__name__}"), np.errstate(all="ignore"):
        if _is(model, "torch.nn", "Module"):
            return _from_torch(model)
        if _is(model, "sklearn.base", "BaseEstimator"):
            return _from_sklearn(model)
    raise InputError(
        f"load takes the path of an ONNX file, a torch.nn.Sequential or a scikit-learn "
        f"MLPRegressor, not {type(model).__name__}"
    )


def _is(model: object, module: str, name: str, methods: tuple[str, ...] = ()) -> bool:
    """Whether `model` is of that class, and has replaced none of those of its `methods`."""
    kind = getattr(sys.modules.get(module), name, None)
    if kind is None or not isinstance(model, kind):
        return False
    return all(
        method not in vars(model)
        and getattr_static(type(model), method, None) is getattr_static(kind, method, None)
        for method in methods
    )


def _finite(values: Any, name: str) -> Floats:
    array = np.array(values, np.float64)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity; check the model's training")
    return array


def _network(steps: list[_Step], inputs: int, dtype: np.dtype[Any]) -> Network:
    stored = sum(step.arguments[0].nbytes for step in steps if step.method == "dense")

    def read(*, folds: bool) -> Network:
        wiring = Wiring(inputs, 1, Allowance(stored), folds=folds)
        outputs = [_through(steps, wiring, wiring.inputs)]
        return wiring.network(outputs, dtype, partial(_run, steps, dtype))

    with suppress(ExtremeValuesError):
        return read(folds=True)
    return read(folds=False)


def _through(steps: list[_Step], wiring: Wiring | Direct, x: Tensor) -> Tensor:
    for method, arguments, label in steps:
        try:
            if method == "join":
                x = np.hstack([_through(own, wiring, x[:, columns]) for columns, own in arguments])
            else:
                x = getattr(wiring, method)(x, *arguments)
        except ValueError as error:
            raise InputError(f"{label}: {error}" if label else str(error)) from None
    return x


@np.errstate(all="ignore")
def _run(steps: list[_Step], dtype: np.dtype[Any], points: Floats, runtime: Runtime) -> Floats:
    return _through(steps, Direct(runtime), points.astype(dtype)).astype(np.float64)


def _torch_modules(module: Any, path: str) -> Iterator[tuple[str, str, Any]]:
    """Walk nested Sequentials, giving the path, kind and object of each step."""
    kind = next((k for k in _TORCH_MODULES if _is(module, "torch.nn", k, _TORCH_METHODS)), None)
    shared = sys.modules["torch.nn.modules.module"]
    hooks = shared._global_forward_hooks or shared._global_forward_pre_hooks
    if kind is None or hooks or module._forward_hooks or module._forward_pre_hooks:
        raise InputError(
            f"{type(module).__name__} ({path}) {'has hooks' if kind else 'is not supported'}; "
            f"use plain {', '.join(_TORCH_MODULES)} modules, or export the model to ONNX"
        )
    if kind != "Sequential":
        yield path, kind, module
        return
    for index, child in enumerate(module):
        yield from _torch_modules(child, f"{path}[{index}]")


def _from_torch(model: Any) -> Network:
    modules = list(_torch_modules(model, "model"))
    ending = {kind: name for name, kind in SOFTMAXES.items()}
    softmax = ending.get(modules[-1][1]) if modules else None
    if softmax and modules.pop()[2].dim not in (None, 1, -1):
        raise InputError("its softmax is over the batch; give it dim=1")
    first = next((module for _, kind, module in modules if kind == "Linear"), None)
    if first is None or _is(first.weight, "torch.nn.parameter", "UninitializedParameter"):
        raise InputError("it has no Linear module with weights; add one, or run the model once")
    if first.weight.element_size() < 4:
        raise InputError(f"it computes in {first.weight.dtype}; convert it with model.float()")
    dtype = np.dtype(np.float64 if first.weight.element_size() == 8 else np.float32)
    steps = []
    for path, kind, module in modules:
        try:
            own = _torch_steps(kind, module, dtype)
        except (ValueError, RuntimeError) as error:
            raise InputError(f"{kind} ({path}): {error}") from None
        steps += [step._replace(label=f"{kind} ({path})") for step in own]
    return _ending_in(softmax, steps, first.weight.shape[1], dtype)


def _ending_in(
    softmax: str | None, steps: list[_Step], inputs: int, dtype: np.dtype[Any]
) -> Network:
    if not softmax:
        return _network(steps, inputs, dtype)
    return with_last(_network([*steps, _Step("activate", ("identity",))], inputs, dtype), softmax)


def _torch_steps(kind: str, module: Any, dtype: np.dtype[Any]) -> list[_Step]:
    def read(name: str, default: float = 0.0) -> Floats:
        tensor = getattr(module, name)
        if tensor is not None and tensor.is_complex():
            raise InputError(f"its {name} is complex; use real weights")
        values = default if tensor is None else tensor.detach().cpu().double().numpy()
        return _finite(values, f"its {name}")

    if kind == "Linear":
        return [_Step("dense", (read("weight"),)), _Step("affine", (1.0, read("bias")))]
    if kind == "BatchNorm1d":
        if module.running_mean is None:
            raise InputError("it depends on its batch; train it with track_running_stats=True")
        scale = normalising_scale(read("weight", 1.0), read("running_var"), module.eps)
        return [_Step("normalise", (read("running_mean"), scale, read("bias")))]
    if kind in SOFTMAXES.values():
        raise InputError("it is supported only as the last module; load the model up to there")
    if kind == "GELU":
        return [_Step("activate", ({"none": "gelu", "tanh": "gelu_tanh"}[module.approximate],))]
    if kind == "ELU":
        return [_Step("elu", (float(dtype.type(module.alpha)),))]
    if kind == "Softplus":
        beta = _finite(dtype.type(module.beta), "its beta")
        curve = _Step("softplus", (float(dtype.type(module.threshold)),))
        return [_Step("affine", (beta,)), curve, _Step("affine", (reciprocal(beta),))]
    if kind in ("LeakyReLU", "PReLU"):
        slope = read("weight") if kind == "PReLU" else dtype.type(module.negative_slope)
        return [_Step("activate", ("leaky_relu", slope))]
    return [_Step("activate", (_TORCH_ACTIVATIONS[kind],))] if kind in _TORCH_ACTIVATIONS else []


def _sklearn_steps(model: Any) -> Iterator[Any]:
    if _is(model, "sklearn.pipeline", "Pipeline", _SKLEARN_METHODS):
        for _, step in model.steps:
            yield from _sklearn_steps(step)
    elif model not in (None, "passthrough"):
        yield model


def _is_sklearn(step: Any, module: str, *names: str) -> bool:
    return any(_is(step, f"sklearn.{module}", name, _SKLEARN_METHODS) for name in names)


def _from_sklearn(model: Any) -> Network:
    *transformers, last = list(_sklearn_steps(model)) or [model]
    is_linear = _is_sklearn(last, "linear_model", *_LINEAR_MODELS)
    if not (is_linear or _is_sklearn(last, "neural_network", "MLPRegressor", "MLPClassifier")):
        raise InputError(
            f"{type(last).__name__} is not supported; pass an MLPRegressor, an MLPClassifier or a "
            f"linear regression, or export the model with skl2onnx"
        )
    if not hasattr(last, "n_features_in_"):
        raise InputError("it is not fitted; call fit first")
    steps = [step for each in transformers for step in _transformer_steps(each)]
    if is_linear:
        weights, biases = [np.atleast_2d(last.coef_).T], [last.intercept_]
    elif last.out_activation_ in ("identity", "logistic", "softmax"):
        weights, biases = last.coefs_, last.intercepts_
    else:
        raise InputError(
            f"its output activation {last.out_activation_} is not supported; "
            f"fit it with loss='squared_error'"
        )
    for k, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if k > 0 and (activation := _SKLEARN_ACTIVATIONS[last.activation]):
            steps.append(_Step("activate", (activation,)))
        steps.append(_Step("dense", (_finite(weight, f"coefs_[{k}]").T,)))
        steps.append(_Step("affine", (1.0, _finite(bias, f"intercepts_[{k}]"))))
    first = next(each for each in [*transformers, last] if hasattr(each, "n_features_in_"))
    ending = getattr(last, "out_activation_", None)
    if ending == "logistic":
        steps.append(_Step("activate", ("sigmoid",)))
        if last.n_outputs_ == 1:  # as in predict_proba, the first class gets 1 - p
            steps.append(_Step("join", (([0], [_Step("affine", (-1.0, 1.0))]), ([0], []))))
    softmax = ending if ending == "softmax" else None
    network = _ending_in(softmax, steps, first.n_features_in_, weights[0].dtype)
    return replace(network, inputs=tuple(getattr(first, "feature_names_in_", ())))


def _transformer_steps(step: Any) -> list[_Step]:
    """What a fitted step of a pipeline does to real numbers."""
    name = type(step).__name__
    if _is_sklearn(step, "preprocessing", "FunctionTransformer") and step.func is None:
        return []  # how a fitted model holds "passthrough"
    if not hasattr(step, "n_features_in_"):
        raise InputError(f"its step {name} is not fitted; call fit first")
    for kind in _SCALERS:
        if _is_sklearn(step, "preprocessing", kind) and not getattr(step, "clip", False):
            return _scaler_steps(step, kind)
    if _is_sklearn(step, "decomposition", "PCA", "TruncatedSVD"):
        return _projection_steps(step)
    if _is_sklearn(step, "feature_selection", "SelectorMixin"):
        return [_Step("join", ((step.get_support(), []),), name)]
    if _is_sklearn(step, "compose", "ColumnTransformer"):
        columns = step._transformer_to_input_indices
        return [_joined(step, [(k, each, columns[k]) for k, each, _ in step.transformers_])]
    if _is_sklearn(step, "pipeline", "FeatureUnion"):
        return [_joined(step, [(k, each, np.s_[:]) for k, each in step.transformer_list])]
    if _is_sklearn(step, "impute", "SimpleImputer") and not step.add_indicator:
        is_nan = isinstance(step.missing_values, float) and np.isnan(step.missing_values)
        if is_nan and len(step.get_feature_names_out()) == step.n_features_in_:
            return []
    raise InputError(
        f"its step {name} is not supported; use only scalers without clipping, PCA, TruncatedSVD, "
        f"feature selectors, a SimpleImputer of NaN, ColumnTransformer and FeatureUnion"
    )


def _joined(union: Any, parts: list[tuple[str, Any, Any]]) -> _Step:
    """Named transformers side by side, each on its columns."""
    branches = []
    for name, part, columns in parts:
        if part != "drop" and (isinstance(columns, slice) or len(columns)):
            steps = [step for each in _sklearn_steps(part) for step in _transformer_steps(each)]
            if (weight := (union.transformer_weights or {}).get(name)) is not None:
                steps.append(_Step("affine", (_finite(weight, "transformer_weights"),)))
            branches.append((columns, steps))
    return _Step("join", tuple(branches), type(union).__name__)


def _projection_steps(projection: Any) -> list[_Step]:
    steps = [_Step("dense", (_finite(projection.components_, "components_"),))]
    if hasattr(projection, "mean_"):
        steps.insert(0, _Step("affine", (1.0, -_finite(projection.mean_, "mean_"))))
    if getattr(projection, "whiten", False):
        least = float(np.finfo(projection.explained_variance_.dtype).eps) ** 2
        variance = np.maximum(_finite(projection.explained_variance_, "its variance"), least)
        steps.append(_Step("affine", (normalising_scale(np.ones(1), variance, 0.0),)))
    return steps


def _scaler_steps(scaler: Any, kind: str) -> list[_Step]:
    if kind == "MinMaxScaler":
        return [_Step("affine", (_finite(scaler.scale_, "scale_"), _finite(scaler.min_, "min_")))]
    steps, options = [], vars(scaler)
    if options.get("with_mean") or options.get("with_centering"):
        centre = scaler.mean_ if kind == "StandardScaler" else scaler.center_
        steps.append(_Step("affine", (1.0, -_finite(centre, f"the centre of its {kind}"))))
    if options.get("with_std", True) and options.get("with_scaling", True):
        steps.append(_Step("affine", (reciprocal(_finite(scaler.scale_, "scale_")),)))
    return steps
