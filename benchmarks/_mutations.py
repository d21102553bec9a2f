"""Seeded changes to the weights, the claim and the proof of small files that use every rule.

A blind change is nearly always refused, which tests little. So most are followed by a repair: the
layers are rebuilt from the changed steps, or the file claims exactly what the checker now finds.
"""

import base64
import json
import math
import random
import re
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
import onnx
from _hunt import QUICK, Broken, hunt
from _requests import Request, ridges_only_on_request
from _trials import ACCEPTED, BROKEN, CRASHED, REJECTED, OutOfTime, Trial, place_of, time_limit
from _values import FLOATS, changed

import netwright
from netwright.checker import BadFile, Rejected, check
from netwright.checker.claim import check_claim
from netwright.checker.files import read
from netwright.checker.formulas import Graph
from netwright.checker.identities import Facts
from netwright.checker.intervals import Interval, exact
from netwright.checker.steps import Steps
from netwright.circuit.assembly import assemble

BAD_FILE = "bad file"
QUADRATIC = {"square": 1, "product": 2}  # the arguments of each rule that are not a divisor
MOST_SECONDS = 120  # of CPU for one file; the checker's own limit on work comes to about half

X, UNIT, POSITIVE, WIDE = {"x": (-1.0, 2.0)}, (0.0, 1.0), (1.0, 3.0), (0.1, 3.0)
XY = X | {"y": (-1.0, 1.0)}
SPECIMENS = (
    Request(("max(x, y) - abs(x/3 - y)*pi",), XY, 1e-9),
    Request(("abs(x - 0.3) + max(y, x - 3)", "relu(x + y)"), XY, 1e-5, "float32"),
    Request(("x*y",), XY, 1e-5),
    Request(("x*y/z",), XY | {"z": POSITIVE}, 1e-2, "float32", side="upper"),
    Request(("(x + y)^2/z",), XY | {"z": (-3.0, -1.0)}, 1e-2, width=7),
    Request(("x^2 + 2*x*y + y^2",), XY, 1e-3, side="lower"),
    Request(("hypot(x, 2*y)",), XY, 1e-3),
    Request(("sqrt(x + y)",), {"x": UNIT, "y": UNIT}, 1e-3),
    Request(("sqrt(x^2 - 2*x*y + y^2)",), {"x": UNIT, "y": UNIT}, 5e-2),
    Request(("exp(x*y)",), XY, 3e-2),
    Request(("y*tanh(x/y)",), {"x": POSITIVE, "y": POSITIVE}, 1e-3),
    Request(("sqrt(x*y)",), {"x": POSITIVE, "y": POSITIVE}, 1e-3),
    Request(("(x^3 + y^3)^(1/3)",), {"x": UNIT, "y": UNIT}, 1e-4),
    Request(("x/(x + y)",), {"x": POSITIVE, "y": POSITIVE}, 1e-5),
    Request(("sin(3*y)*cos(3*x)",), XY, 1e-3),
    Request(("cos(9*x)",), X, 1e-3),
    Request(("x*sin(7*x)",), X, 5e-2, depth=2),
    Request(("+".join(f"sin({k})*abs(x + y - {k}/9)" for k in range(1, 21)),), XY, 1e-9),
    Request(("tanh(x)",), {"x": (-5.0, 5.0)}, 1e-5),
    Request(("exp(-x^2)",), {"x": (-3.0, 3.0)}, 1e-4),
    Request(("pow(x^2, y)",), {"x": (-1.0, 1.0), "y": (0.5, 1.0)}, 0.2),
    Request(("exp(log(x))*y",), {"x": POSITIVE, "y": POSITIVE}, None, rtol=1e-2),
    Request(("sin(3*x)", "y/2"), XY, 2e-2, depth=1),
    Request(("log(x)",), {"x": POSITIVE}, 1e-3, "float32", depth=1, side="upper"),
    Request(("exp(x)",), {"x": (0.0, 6.0)}, None, depth=1, rtol=3e-2),
    Request(("x*y*z + abs(x - y/3)",), XY | {"z": (-1.0, 1.0)}, 2e-2, "float32", depth=1),
    Request(("hypot(x, y) + sin(x + y)",), XY, 3e-2, depth=1, where=("x + y <= 2",)),
    Request(("max(x, -2*x)",), X, None, "float32", rtol=1e-3),
    Request(("sin(x)/x", "expm1(y)/y"), {"x": (-1.0, 1.0), "y": (1e-12, 1.0)}, (1e-2, 1e-3)),
    Request(("where(abs(x) < 0.5, sqrt(0.5 - x^2) - 0.5, 0.002) + (x > 3)",), X, 2e-2),
    Request(("where(x^2 < 0.5, cos(pi*x/sqrt(2)), 0)",), X, 0.1),
    Request(("where(x*y > 1, log(x), 0)*(x*y - 1)",), {"x": (-1.0, 2.0), "y": (0.5, 1.0)}, 0.1),
    Request(
        ("where(x > 2, atan2(y, x)*(x - 2), 0) + sqrt(x^2 - 2*x*y + y^2)",),
        {"x": POSITIVE, "y": POSITIVE},
        0.3,
    ),
    Request(("sqrt(x^2 - y^2)",), {"x": UNIT, "y": UNIT}, 0.1, where=("x >= y",)),
    Request(("1/(x^2*(exp(1/x) - 1))",), {"x": UNIT}, 2e-2),
    Request(("x^4/(y^4 + x^4)",), {"x": (0.0, 100.0), "y": (0.1, 10.0)}, 0.1),
    Request(("log(sinh(x) + cosh(y))",), {"x": (1.0, 120.0), "y": (1.0, 120.0)}, 0.3),
    Request(("solve(s^3 + y*s = x, s, -2, 2)",), {"x": UNIT, "y": (1.0, 2.0)}, 0.1),
    Request(
        (" + ".join(f"1/((x + {k})^2 + (y + {7 - k})^2)" for k in range(8)),),
        {"x": UNIT, "y": UNIT},
        2e-5,
    ),
    Request(("exp(x + y)",), {"x": (0.0, 9.0), "y": (0.0, 8.0)}, None, rtol=5e-2),
    Request(("(x + y)^2/(z - x - y)",), {"x": WIDE, "y": WIDE, "z": (-0.2, -0.1)}, 1e-3, "float32"),
    Request(("(x + y)*sin(x + y/9)",), XY, 1e-3),
    Request(("y*bspline(1, -1, 0, 0.3, 1, 3, 2, -1, 1, x)",), XY, 1e-2),
    Request(("bspline(2, -1, 0, 0.3, 1, 3, 2, -1, x)",), X, 1e-3),
    Request(("bspline(3, -2, -1, 0, 0.3, 1, 1.5, 2, -1, x)",), X, 1e-2, depth=1),
)


def specimens(path):
    """The bytes of each file."""
    files = []
    for request in SPECIMENS:
        with ridges_only_on_request():
            netwright.save(request.compile(), path)
        files.append(path.read_bytes())
    return files


def leaves(value):
    """Each (container, key) that holds a number or a text."""
    for key in value.keys() if isinstance(value, dict) else range(len(value)):
        if isinstance(value[key], dict | list):
            yield from leaves(value[key])
        else:
            yield value, key


def encoded(bounds):
    return base64.b64encode(np.asarray(bounds, "<f8").tobytes()).decode()


class Mutant:
    """A file taken apart into its `layers` and its certificate, which holds the `proof`."""

    def __init__(self, data, chance):
        self.model, self.chance = onnx.load_model_from_string(data), chance
        arrays = {t.name: onnx.numpy_helper.to_array(t) for t in self.model.graph.initializer}
        gemms = self.model.graph.node[::2]
        self.layers = [[arrays[name].copy() for name in node.input[1:]] for node in gemms]
        (self.entry,) = (each for each in self.model.metadata_props if each.key == "netwright")
        self.record = json.loads(self.entry.value)

    @property
    def claim(self):
        return self.record["certificate"]

    @property
    def proof(self):
        return self.claim["proof"]

    def serialized(self):
        graph, value = self.model.graph, self.model.graph.input[0].name
        del graph.node[:], graph.initializer[:]
        for k, arrays in enumerate(self.layers):
            if k:
                graph.node.append(onnx.helper.make_node("Relu", [value], [value := f"h{k}"]))
            names = [f"w{k}", f"b{k}"]
            graph.initializer.extend(map(onnx.numpy_helper.from_array, arrays, names))
            result = f"z{k}" if k + 1 < len(self.layers) else graph.output[0].name
            gemm = {"alpha": 1.0, "beta": 1.0, "transB": 1}
            graph.node.append(onnx.helper.make_node("Gemm", [value, *names], [result], **gemm))
            value = result
        for end in (*graph.input, *graph.output):
            end.type.tensor_type.elem_type = graph.initializer[0].data_type
        self.entry.value = json.dumps(self.record)
        return self.model.SerializeToString()

    def pick(self, *options):
        return self.chance.choice(options)

    def step(self):
        """A signed amount, anywhere from a rounding to 1."""
        return self.pick(-1, 1) * 10 ** -self.chance.uniform(0, self.pick(2, 5, 9, 16))

    def moved(self, value):
        """A value of the same type, usually near."""
        if isinstance(value, float):
            return value * (1 + self.step()) if self.chance.random() < 0.7 else value + self.step()
        if isinstance(value, int):
            return self.pick(value + 1, value - 1, value + 1, value - 1, 2 * value, -value, 0)
        if re.fullmatch(r"-?\d+(/\d+)?", value):
            near = Fraction(value) + Fraction(self.step()) * (Fraction(value) or 1)
            return str(self.pick(near, near, -Fraction(value), Fraction(value) + 1))
        at = self.chance.randrange(len(value) + 1)  # a tree of cuts, or a name
        return value[:at] + self.pick("", *value[-2:], *value[:2]) + value[at + self.pick(0, 1) :]

    def move_within(self, value):
        if places := list(leaves(value)):
            holder, key = self.pick(*places)
            if holder[key] is not None:
                holder[key] = self.moved(holder[key])

    # The weights.

    def one_weight(self):
        array = self.pick(*self.pick(*self.layers))
        places = np.flatnonzero(array) if array.any() and self.chance.random() < 0.7 else None
        at = self.chance.randrange(array.size) if places is None else self.pick(*places)
        array.flat[at] = self.moved(float(array.flat[at]))

    def awkward_weight(self):
        array = self.pick(*self.pick(*self.layers))
        array.flat[self.chance.randrange(array.size)] = self.pick(*FLOATS)

    def many_weights(self):
        noise, size = np.random.default_rng(self.chance.getrandbits(32)), self.step()
        for arrays in self.pick(self.layers, self.layers[-1:], [self.pick(*self.layers)]):
            for array in arrays:
                array *= 1 + size * self.pick(1.0, noise.uniform(-1, 1, array.shape))

    def structure(self):
        k = self.chance.randrange(len(self.layers))
        weight, bias = self.layers[k]
        i, j = (self.chance.randrange(len(bias)) for _ in range(2))
        match self.pick("swap", "negate", "delete", "repeat", "add"):
            case "swap":
                weight[[i, j]], bias[[i, j]] = weight[[j, i]], bias[[j, i]]
            case "negate":
                weight[i], bias[i] = -weight[i], -bias[i]
            case "delete" if len(self.layers) > 1:
                del self.layers[k]
            case "add" if k + 1 < len(self.layers):
                self.layers[k] = [np.vstack([weight, weight[i]]), np.append(bias, bias[j])]
                later = self.layers[k + 1][0]
                self.layers[k + 1][0] = np.column_stack([later, later[:, i] * self.step()])
            case _:
                self.layers.insert(k, [weight.copy(), bias.copy()])

    def dtype(self):
        other = np.float32 if self.layers[0][0].dtype == np.float64 else np.float64
        self.layers = [[array.astype(other) for array in arrays] for arrays in self.layers]

    # The claim.

    def bound(self):
        bounds = self.claim["error_bounds"]
        bounds[self.chance.randrange(len(bounds))] *= 1 - abs(self.step())

    def box(self):
        row, other = (self.pick(*self.claim["domain"]) for _ in range(2))
        if (roll := self.chance.random()) < 0.15:
            row[0], other[0] = other[0], row[0]
        elif roll < 0.25:
            row[1] = row[2] = self.pick(row[1], row[2], 0.0)
        else:
            row[self.pick(1, 2)] += self.step() * (row[2] - row[1])

    def formula(self):
        texts = self.claim["formulas"]
        k, size = self.chance.randrange(len(texts)), f"{abs(self.step()):.1e}"
        token = self.pick(*re.finditer(r"[a-z]+|\d+(\.\d+)?(e[-+]\d+)?|[-+*/]", texts[k]))
        other = self.pick(*self._alike(token[0]))
        texts[k] = self.pick(
            *[texts[k][: token.start()] + other + texts[k][token.end() :]] * 3,
            f"{texts[k]} + {size}",
            f"({texts[k]})*(1 + {size})",
            f"{texts[k]} + {size}*exp(-1e6*(x - 0.3137)^2)",
            self.pick("({})*x/x", "exp(log({}))", "sqrt({})^2", "abs({})").format(texts[k]),
        )

    def _alike(self, token):
        if token[0].isdigit():
            return "1", "2", "3", "4", "0.5", f"{float(token) * (1 + self.step()):.17g}"
        functions = "sin cos tanh exp log atan sinh cosh erf asinh abs sqrt relu"
        kinds = map(str.split, (functions, "max min hypot pow", "+ - * /"))
        names = [row[0] for row in self.claim["domain"]]
        return next((kind for kind in kinds if token in kind), [*names, "pi"])

    def side(self):
        self.claim["side"] = self.pick("upper", "lower")

    def band(self):
        if "rtol" in self.claim:
            self.claim[self.pick("rtol", "rtol", "atol")] *= self.pick(
                0, *[1 - abs(self.step())] * 3
            )
        else:
            atol = max(self.claim["error_bounds"]) * self.pick(0, 1, 1 - abs(self.step()))
            self.claim.update(atol=atol, rtol=abs(self.step()))

    def unit_bound(self):
        if texts := self.claim["unit_bounds"]:
            k = self.chance.randrange(len(texts))
            bounds = np.frombuffer(base64.b64decode(texts[k]), "<f8").reshape(-1, 2).copy()
            unit, end = bounds[self.chance.randrange(len(bounds))], self.pick(0, 1)
            unit[end] += abs(self.step()) * self.pick(*[unit[1 - end] - unit[end]] * 5, math.nan)
            texts[k] = encoded(bounds)

    def clamped(self):
        self.claim["clamped"] = [] if self.claim["clamped"] else self.claim["formulas"][:1]

    def conditions(self):
        """A condition is dropped, added or moved, or the singularities are no longer listed."""
        moved = [f"{text} + {self.step():.2g}" for text in self.claim.get("where", ())]
        self.claim["where"] = self.pick([], moved, moved, ["x >= 0.3"])
        if self.chance.random() < 0.3:
            self.claim.pop("singularities", None)

    def extension(self):
        """A step of an extension is left out, or gets another node."""
        steps = self.pick(*self.proof["extensions"]["steps"])
        step = steps.pop(at := self.chance.randrange(len(steps)))
        row = self.chance.randrange(len(self.proof["extensions"]["nodes"]))
        step[self.chance.randrange(1, len(step))] = row
        steps[at:at] = [step] * self.pick(0, 1, 1, 1, 2)

    def damaged_claim(self):
        claim = {key: value for key, value in self.claim.items() if key != "proof"}
        self.record["certificate"] = changed(claim, self.chance) | {"proof": self.proof}

    # The proof.

    def proof_value(self):
        self.move_within(self.pick(*self.proof.values()))

    def gadget(self):
        """A parameter of one step, or of the hinges."""
        if "steps" not in self.proof:
            return self.move_within(self.proof.get("hinges") or self.proof["ridges"])
        step = self.pick(*self.proof["steps"])
        key = self.pick(*(key for key in step if key not in ("node", "args", "rule")))
        if isinstance(step[key], list | dict):
            return self.move_within(step[key])
        step[key] = "." if step[key] is None else self.moved(step[key])

    def flats(self):
        step = self.pick(*(step for step in self.proof["steps"] if any(step.get("radices", ()))))
        step["flats"] = self.pick(0, 1, 2, 3, 64)
        step["radices"] = [
            levels + [self.pick(2, 3)] * self.pick(0, 2) for levels in step["radices"]
        ]

    def stated_ratios(self):
        """A square or a product states ratios near those that are proved, usually just outside."""
        facts, steps = self.facts(), self.proof["steps"]
        graph, step = facts.graph, self.pick(*(s for s in steps if s["rule"] in QUADRATIC))
        nodes = [*graph.variables, *(facts.node(each["node"]) for each in steps)]
        args, count = [nodes[k] for k in step["args"]], QUADRATIC[step["rule"]]
        divisors = [(graph.call("abs", d), -1) for d in args[count:]]
        step["ratios"] = []
        for sign in (1, -1)[:count]:
            z = graph.add(zip(args, (1, sign * exact(step.get("alpha", 1)))[:count], strict=False))
            span = facts.of(graph.multiply([(z, 1), *divisors]))
            below, above = (abs(self.step()) * self.pick(*[1] * 9, -1) for _ in range(2))
            step["ratios"].append([float(span.lo) - below, float(span.hi) + above])

    def proof_item(self):
        """An item of a list is deleted, repeated, or swapped with another."""
        items = self.pick(*self.proof.values())
        while items and self.chance.random() < 0.5:
            inner = self.pick(*items)
            inner = self.pick(*inner.values()) if isinstance(inner, dict) else inner
            items = inner if isinstance(inner, list) else items
        if items:
            i, j = (self.chance.randrange(len(items)) for _ in range(2))
            match self.pick("delete", "repeat", "swap"):
                case "delete":
                    del items[i]
                case "repeat":
                    items.insert(j, items[i])
                case _:
                    items[i], items[j] = items[j], items[i]

    def damaged_proof(self):
        self.claim["proof"] = changed(self.proof, self.chance)

    def formula_and_proof(self):
        """A function or a whole number is replaced alike in the formulas and the proof's nodes."""
        old = self.pick(
            *re.findall(r"[a-z]{3,}|(?<![.\d])\d(?![.\d])", str(self.claim["formulas"])), "2"
        )
        new = self.pick(*"1234") if old.isdigit() else self.pick(*self._alike(old))
        self.claim["formulas"] = [re.sub(rf"\b{old}\b", new, f) for f in self.claim["formulas"]]
        nodes = json.dumps(self.proof["nodes"]).replace(f'"{old}"', f'"{new}"')
        self.proof["nodes"] = json.loads(nodes)

    # The repairs.

    def facts(self):
        proof, box = self.proof, np.array([row[1:] for row in self.claim["domain"]], float)
        facts = Facts(Graph(len(box)), Interval(*box.T), proof)
        for row in range(len(proof["nodes"])):
            facts.define(facts.node(row), is_given=True)
        facts.replay(proof["equations"])
        return facts

    def rebuild(self):
        """Lay out the circuit of the proof's steps, as the compiler does."""
        proof, steps = self.proof, Steps(self.facts(), self.layers[0][0].dtype)
        for record in proof["steps"]:
            steps.add(record)
        forms = [steps.steps[number].lemma.part.form for number in proof["outputs"]]
        assembly = assemble(steps.circuit, forms, precise=self.chance.random() < 0.3)
        layers = [[np.array(each.weight), np.array(each.bias)] for each in assembly.layers()]
        self.layers = layers + self.layers[-2:] * ("decoder" in proof)
        proof.update(assembly.record())

    def claim_what_is_shown(self, path):
        """The least bounds, the narrowest band and any side that the checker now allows."""
        path.write_bytes(self.serialized())
        layers, claim, proof = read(path)
        room = 2.0**10
        band = claim.band and ([room * atol for atol in claim.band[0]], room * claim.band[1])
        bounds = [math.inf] * len(claim.formulas)
        loose = replace(claim, error_bounds=bounds, side=0, band=band, unit_bounds=None)
        shown, spare = check_claim(layers, loose, proof), 1 + 2.0**-30 * bool(band)
        self.claim["error_bounds"] = [float(error.magnitude) * spare for error in shown.errors]
        self.claim["unit_bounds"] = [encoded(np.c_[each.lo, each.hi]) for each in shown.unit_bounds]
        lo, hi = min(e.lo for e in shown.errors), max(e.hi for e in shown.errors)
        self.claim["side"] = "upper" if lo >= 0 else "lower" if hi <= 0 else None
        if band:
            share = max(float(share.magnitude) for share in shown.shares) * spare
            self.claim.update(atol=[atol * share for atol in band[0]], rtol=band[1] * share)


# Each change, and how often it is drawn.
CHANGES = {
    Mutant.one_weight: 12,
    Mutant.many_weights: 6,
    Mutant.awkward_weight: 2,
    Mutant.structure: 3,
    Mutant.dtype: 2,
    Mutant.bound: 3,
    Mutant.box: 7,
    Mutant.formula: 6,
    Mutant.side: 1,
    Mutant.band: 3,
    Mutant.unit_bound: 2,
    Mutant.clamped: 1,
    Mutant.conditions: 2,
    Mutant.extension: 6,
    Mutant.damaged_claim: 3,
    Mutant.proof_value: 10,
    Mutant.gadget: 18,
    Mutant.flats: 4,
    Mutant.stated_ratios: 12,
    Mutant.proof_item: 6,
    Mutant.damaged_proof: 10,
    Mutant.formula_and_proof: 5,
}
OF_BOUNDS = {Mutant.bound, Mutant.side, Mutant.unit_bound}  # a repair would undo these
OF_CIRCUIT = {Mutant.gadget, Mutant.box, Mutant.dtype, Mutant.formula_and_proof}
OF_CIRCUIT |= {Mutant.flats, Mutant.stated_ratios}


@np.errstate(all="ignore")
def mutated(data, chance, path):
    """A changed file, and the names of the changes. `path` is written to on the way."""
    mutant, made = Mutant(data, chance), []
    changes = chance.choices(list(CHANGES), CHANGES.values(), k=chance.choice([1, 1, 1, 2, 2, 4]))

    def apply(change, *args):
        with suppress(Exception):  # an earlier change has left nothing that this one can work on
            change(mutant, *args)
            made.append(change.__name__)

    for change in changes:
        if change in OF_CIRCUIT:
            apply(change)
    if made and chance.random() < 0.8:
        apply(Mutant.rebuild)
    for change in changes:
        if change not in OF_CIRCUIT | OF_BOUNDS:
            apply(change)
    if "rebuild" in made or chance.random() < 0.7:
        apply(Mutant.claim_what_is_shown, path)
    for change in changes:
        if change in OF_BOUNDS:
            apply(change)
    return mutant.serialized(), made


def trial_of(seed, files, path):
    """What the checker makes of one mutation, with its changes as `rules`.

    A draw that leaves the file as it was is made again.
    """
    chance, data = random.Random(seed), files[seed % len(files)]
    unchanged, made = Mutant(data, chance).serialized(), []
    try:
        with time_limit(MOST_SECONDS):
            while (result := mutated(data, chance, path))[0] == unchanged:
                pass
            path.write_bytes(result[0])
            made = result[1]
            check(path)
        trial = Trial(ACCEPTED, share=hunt(path, QUICK))
    except Rejected as failure:
        trial = Trial(REJECTED, str(failure))
    except BadFile as failure:
        trial = Trial(BAD_FILE, str(failure))
    except Broken as failure:
        trial = Trial(BROKEN, str(failure))
    except (Exception, OutOfTime) as error:
        trial = Trial(CRASHED, place_of(error))
    return replace(trial, rules=set(made))
