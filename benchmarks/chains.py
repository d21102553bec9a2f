"""Cross the features in random chains: python benchmarks/chains.py

A chain compiles a random request, passes the result through up to three links such as save and load
or convert, and ends in a consumer such as the checker, a MILP or C. Every stage must be within its
stated bound of mpmath's values, on its stated domain, or be refused for a cause that applies.
A chain depends only on its number: --seed N --count 1 repeats it.
"""

import argparse
import logging
import os
import random
import re
import statistics
import tempfile
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import _consumers as use
import numpy as np
from _cases import conclude
from _consumers import Stage, Truth, Undecided
from _hunt import Broken, Reference, spread
from _requests import Request, draw_small, draw_written
from _trials import BROKEN, CRASHED, LATE, REFUSED, OutOfTime, kind_of, place_of, time_limit

import netwright
from netwright import kan
from netwright.checker import BadFile, Rejected

RIGHT, UNDECIDED = "right", "undecided"
SHARING = 25  # neighbouring chains that start from one compiled model
TOTALS_EVERY = 500


def has_kinks_only(stage):
    return all(not layer.names & {"tanh", "sigmoid"} for layer in stage.model.layers)


def is_polyline(stage):
    return len(stage.box) == 1 and has_kinks_only(stage)


def is_certified(stage):
    return stage.model.certificate is not None


def has_proof(stage):
    return is_certified(stage) and stage.model.certificate.proof is not None


def always(stage):
    return True


def has_curved_condition(stage):
    return any(re.search(r"\^|exp|abs|[xyzw]\S*\*\(?[xyzw]", text) for text in stage.where)


# How often each is drawn, which is less for the slow ones, and what it needs of a network.
LINKS = {use.save_and_load: 5, use.convert: 2.5, use.pad: 1, use.through_torch: 1}
ENDS = {
    use.onnxruntime: (8, always),
    use.check: (16, has_proof),
    use.search_certificate: (6, is_certified),
    use.search_formula: (6, always),
    use.milp: (12, has_kinks_only),
    use.pyomo: (6, has_kinks_only),
    use.in_linopy: (3, has_kinks_only),
    use.c_source: (14, always),
    use.fixed_point: (14, is_polyline),
    use.breakpoints: (10, is_polyline),
    use.torch_module: (6, always),
    use.torch_file: (0.3, always),
    use.report: (1.2, always),
    use.minimize: (3, is_certified),
}

# The input of a link or an end is sound, so it may be called bad only for one of these causes. A
# consumer that forgot the conditions would otherwise pass, by finding the formula undefined.
CAUSES = {
    "which is not linear": has_curved_condition,
    "piecewise.linear|smooth or step units": lambda stage: not has_kinks_only(stage),
    "one input": lambda stage: len(stage.box) > 1,
    "no proof|no certificate|no claim": lambda stage: not has_proof(stage),
    "whole numbers .* holds none": lambda stage: any(
        hi - lo < 1 for lo, hi in stage.truth.part.values()
    ),
}


def draw(number):
    """A request with coarse tolerances, and the kind of model to compile it to."""
    chance = random.Random(f"request {number}")
    request = chance.choice([draw_small, draw_written, draw_written])(number)
    box, formulas, where = request.box, request.formulas, request.where
    points = spread(box, 200, np.random.default_rng(number))
    x, y = [*box, *box][:2]
    if not where and chance.random() < 0.35 and all(lo + 0.1 < hi for lo, hi in box.values()):
        left = chance.choice([f"{x} + {y}", f"{x} - 2*{y}", f"{x}^2 + {y}^2", f"abs({x} - 0.4)"])
        edge = f"{np.mean(Reference(left, box).rough(points)):.3g}"
        where = (f"{left} {(relation := chance.choice(['<=', '>=']))} {edge}",)
        if chance.random() < 0.5:  # an output that is undefined wherever the condition fails
            inside = f"{left} - {edge}" if relation == ">=" else f"{edge} - ({left})"
            formulas = (*formulas[:1], chance.choice(["sqrt({})", "({})^1.5"]).format(inside))
    tols = []
    for text in formulas:
        values = Reference(text, box).rough(points)
        values = values[np.isfinite(values)]
        size = np.ptp(np.quantile(values, [0.02, 0.98])) + 0.02 * np.median(abs(values))
        tols.append(float(f"{(size or 1.0) * 10 ** -chance.uniform(1.2, 2.5):.1e}"))
    if len(box) == 1 and chance.random() < 0.5:  # in a converter's codes, as fixed point needs
        formulas, where = (
            tuple(re.sub(r"\bx\b", "(x/256)", text) for text in texts)
            for texts in (formulas, where)
        )
        box = {"x": tuple(256 * end for end in box["x"])}
    rtol = request.rtol and 0.02 if chance.random() < 0.9 else 0.02
    tol = request.tol and (tuple(tols) if tols[1:] else tols[0])
    request = replace(request, formulas=formulas, box=box, where=where, tol=tol, rtol=rtol)
    kind = chance.choice([*["relu"] * 10, "tanh", "sigmoid", "KAN", "KAN"])
    if kind == "KAN":
        return Request(formulas, box, tuple(tols), where=where), kind
    return request if kind == "relu" else replace(request, minimize="units", width=None), kind


def compiled(request, kind, number, folder):
    formulas, box, tol = list(request.formulas), request.box, request.tol
    if kind == "KAN":
        model = kan.compile(formulas, box, tol, where=request.where)
    else:
        model = netwright.compile(formulas, box, tol, activation=kind, **request.options)
    atols = np.broadcast_to(tol or 0.0, len(formulas))
    band = request.rtol and (atols if tol else np.array(model.certificate.atols), request.rtol)
    bounds = np.full(len(formulas), np.inf) if band else atols
    truth = Truth(request, model, np.random.default_rng(number))
    return Stage(model, truth, folder, box, bounds, request.side, band).passing(model)


@dataclass
class Chain:
    """`share` is the most of the error allowed that its end was seen to use."""

    number: int
    request: Request
    kind: str
    steps: list[str] = field(default_factory=list)
    outcome: str = RIGHT
    cause: str = ""
    share: float = 0.0

    @property
    def features(self):
        request, text = self.request, " ".join(self.request.formulas)
        has = {
            "conditions": request.where,
            "branches": re.search(r"where|\bif\b|sign|step|[<>]", text),
            "several outputs": request.formulas[1:],
            "one side": request.side,
            "relative error": request.rtol,
            "float32": request.dtype == "float32",
            "depth or width": request.depth or request.width,
        }
        return [self.kind, *(name for name, is_so in has.items() if is_so)]

    def __str__(self):
        result = f"{' > '.join(self.steps)}: {self.outcome}: {self.cause}".removesuffix(": ")
        return f"chain {self.number}: {result}\n    {self.kind}: {self.request}"


class Stopped(Exception):
    """A chain's outcome and its cause, if it is not right."""


def attempted(step, stage, seconds):
    """What a step gives, or else `Stopped`. The first step has no `stage`."""
    try:
        with time_limit(seconds), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return step()
    except OutOfTime:
        return Stopped(LATE, "")
    except Undecided:
        return Stopped(UNDECIDED, "")
    except (Broken, Rejected) as failure:
        return Stopped(BROKEN, str(failure))
    except (netwright.NetwrightError, BadFile) as error:
        text = str(error)
        is_fair = not re.search("please report this bug|cannot be checked", text)
        if stage and isinstance(error, netwright.InputError | BadFile):
            is_fair = any(re.search(words, text) and fits(stage) for words, fits in CAUSES.items())
        if is_fair:
            return Stopped(REFUSED, kind_of(text))
        return Stopped(BROKEN, f"refused without cause: {text}")
    except Exception as error:
        return Stopped(CRASHED, place_of(error))


class Source:
    """One request. A link's choices depend only on the links before it, so its result is kept."""

    def __init__(self, number, folder, seconds):
        self.number, self.seconds = number, seconds
        self.request, self.kind = draw(number)
        first = attempted(lambda: compiled(self.request, self.kind, number, folder), None, seconds)
        self._stages = {(): first}

    def _after(self, links):
        if links not in self._stages:
            stage = self._stages[links[:-1]]
            chance = random.Random(f"{self.number} {[link.__name__ for link in links]}")
            self._stages[links] = attempted(lambda: links[-1](stage, chance), stage, self.seconds)
        return self._stages[links]

    def chain(self, number):
        chance = random.Random(f"chain {number}")
        chain = Chain(number, self.request, self.kind, ["compile"])
        links = chance.choices(list(LINKS), LINKS.values(), k=chance.choice([0, 1, 1, 1, 2, 2, 3]))
        if self.kind == "KAN":
            first = chance.choice([use.save_and_load_kan] * 3 + [use.through_pykan])
            links = [first, use.kan_to_network, *links[:1]]
        result = self._stages[()]
        for count, link in enumerate(links, 1):
            if not isinstance(result, Stopped):
                chain.steps.append(link.__name__)
                result = self._after(tuple(links[:count]))
        if not isinstance(stage := result, Stopped):
            is_careless = chance.random() < 0.05 and is_certified(stage)  # to meet the refusals
            weights = [weight * (is_careless or fits(stage)) for weight, fits in ENDS.values()]
            (end,) = chance.choices(list(ENDS), weights)
            chain.steps.append(end.__name__)
            result = attempted(lambda: end(stage, chance), stage, self.seconds)
        if isinstance(result, Stopped):
            chain.outcome, chain.cause = result.args
        else:
            chain.share = result
        return chain


def chains(numbers, folder, seconds=60.0):
    """Run each chain. `seconds` of CPU time are allowed for one step."""
    source = None
    for number in numbers:
        if source is None or source.number != number // SHARING:
            source = Source(number // SHARING, folder, seconds)
        yield source.chain(number)


def summarise(done):
    kinds = RIGHT, REFUSED, UNDECIDED, LATE, BROKEN, CRASHED
    counts = Counter()
    for chain in done:
        counts.update((name, RIGHT) for name in set(chain.steps[:-1]) - {chain.steps[-1]})
        counts.update((name, chain.outcome) for name in (chain.steps[-1], *chain.features))
    print(" " * 20, *(f"{kind:>11}" for kind in kinds))
    steps = {name for chain in done for name in chain.steps}
    for name in sorted({name for name, _ in counts}, key=lambda name: (name not in steps, name)):
        print(f"{name.replace('_', ' '):20}", *(f"{counts[name, kind]:11,}" for kind in kinds))
    print("refusals:")
    refusals = Counter(f"{c.steps[-1]}: {c.cause}" for c in done if c.outcome == REFUSED)
    print(*(f"{count:8,}  {name}" for name, count in refusals.most_common()), sep="\n")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first chain")
    parser.add_argument("--seconds", type=float, default=20.0, help="of CPU, for one step")
    options, done = parser.parse_args(), []
    logging.getLogger("netwright").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        numbers = range(options.seed, options.seed + options.count)
        for chain in chains(numbers, Path(folder), options.seconds):
            done.append(chain)
            if chain.outcome in (BROKEN, CRASHED, LATE) or options.count == 1:
                print(chain, flush=True)
            if len(done) % TOTALS_EVERY == 0 or len(done) == options.count:
                outcomes = Counter(each.outcome for each in done)
                totals = ", ".join(f"{count:,} {name}" for name, count in outcomes.most_common())
                spent = sum(os.times()[:4])
                print(f"{len(done):,} chains in {spent:.0f} s of CPU: {totals}", flush=True)
    summarise(done)
    targets = {
        f"wrong results: {outcomes[BROKEN]} in {len(done):,} chains": not outcomes[BROKEN],
        f"crashes: {outcomes[CRASHED]}": not outcomes[CRASHED],
    }
    if len(done) >= TOTALS_EVERY:  # a few chains need not come near their bounds
        used = statistics.median([chain.share for chain in done if chain.share] or [0])
        targets[f"median share of a bound that an end reaches: {used:.2f} (over 0.5)"] = used > 0.5
    conclude(targets)


if __name__ == "__main__":
    main()
