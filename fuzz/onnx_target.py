"""ONNX files, changed byte by byte or field by field. What loads must save and load again."""

import json
import os
import random
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
import onnx
from _values import FLOATS, INTEGERS, changed
from google.protobuf.message import DecodeError

import netwright
from netwright.formats import files
from netwright.network.activations import ACTIVATIONS

OPTIONS = ["-max_len=20000"]
OPERATORS = [schema.name for schema in onnx.defs.get_all_schemas()]
COMMON = ["Gemm", "MatMul", "Add", "Sub", "Mul", "Div", "Pow", "Reshape", "Concat", "Cast", "Clip"]
COMMON += ["Conv", "Pad", "MaxPool", "AveragePool", "ReduceMax"]


def seeds(folder):
    yield (Path(__file__).parents[1] / "tests" / "data" / "version1.onnx").read_bytes()
    for names in (*ACTIVATIONS, ("relu", "tanh")):
        hidden = netwright.Layer(np.eye(2), np.ones(2), names, slope=0.1, coefficients=(1, 0, 2))
        last = netwright.Layer(np.ones((1, 2)), np.ones(1), "identity")
        files.save(netwright.Network([hidden, last]), folder / "seed.onnx")
        yield (folder / "seed.onnx").read_bytes()
    if cases := os.environ.get("NETWRIGHT_CASES"):
        paths = (Path(cases) / "public" / "onnx").glob("*.onnx")
        yield from (path.read_bytes() for path in paths if path.stat().st_size < 20_000)


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in value if field.is_repeated else [value]:
                yield from messages(part)


def mutate(data, most, seed):
    chance = random.Random(seed)
    if chance.random() < 0.85:
        with suppress(DecodeError, ValueError, TypeError, IndexError):
            model = onnx.load_model_from_string(data)
            change(model, chance)
            return model.SerializeToString()[:most]
    return atheris.Mutate(data, most)


def change(model, chance):
    message = chance.choice(list(messages(model)))
    present = [field for field, _ in message.ListFields()]
    field = chance.choice(present if chance.random() < 0.8 else message.DESCRIPTOR.fields)
    value = getattr(message, field.name)
    names = ["", *(name for node in model.graph.node for name in (*node.input, *node.output))]
    if field.name == "op_type":
        fresh = chance.choice(chance.choice([OPERATORS, COMMON, COMMON]))
    elif field.name == "value" and isinstance(value, str):
        fresh = json.dumps(changed(json.loads(value), chance))
    elif field.type == field.TYPE_BYTES:
        with np.errstate(over="ignore"):
            number = np.array(chance.choice(FLOATS)).astype(chance.choice("fd")).tobytes()
        fresh = number + value[len(number) :] if isinstance(value, bytes) else number
    else:
        by_type = {field.TYPE_STRING: names, field.TYPE_FLOAT: FLOATS, field.TYPE_DOUBLE: FLOATS}
        fresh = chance.choice(by_type.get(field.type, INTEGERS))
    if chance.random() < 0.1 or (field.message_type and not field.is_repeated):
        message.ClearField(field.name)
    elif not field.is_repeated:
        setattr(message, field.name, fresh)
    else:
        if value and chance.random() < 0.6:
            fresh = value[chance.randrange(len(value))] if field.message_type else fresh
            del value[chance.randrange(len(value))]
        elif field.message_type:
            fresh = chance.choice(value)
        if chance.random() < 0.8:
            value.insert(chance.randint(0, len(value)), fresh)


def read(data, folder):
    (folder / "input.onnx").write_bytes(data)
    network = files.load(folder / "input.onnx")
    repr(network)
    files.save(network, folder / "again.onnx")
    try:
        files.load(folder / "again.onnx")
    except netwright.InputError as error:
        raise AssertionError("it loads, but its copy does not") from error
