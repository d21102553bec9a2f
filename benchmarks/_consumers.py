"""What can be done with a network or a KAN, and how each result is judged against mpmath.

A link turns one `Stage` into the next, and an end only judges. Both raise `Broken` for a wrong
result. A `Stage` keeps its own record of what was promised, so a consumer cannot excuse itself by
stating less.
"""

import ctypes
import html
import math
import re
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import highspy
import linopy
import numpy as np
import pyomo.environ as pyo
import torch
from _hunt import QUICK, Broken, Reference, Undefined, near_switches, run_onnx, spread

import netwright
from netwright import checker, constructions, kan, verify

SEARCH_SECONDS = 0.2
CLEAR = 1e-3  # of a condition's range: a point that is nearer to its edge may fall on either side


class Undecided(Exception):
    """A search or a solver ran out of time, and claimed nothing."""


def demand(holds, failure):
    if not holds:
        raise Broken(failure)


class Truth:
    """Points of a request's domain with mpmath's values there, and points `outside` it.

    They are corners, points beside switches and conditions' edges, those where `model` seems to err
    most, and random ones. `part` is a smaller box around one of them.
    """

    def __init__(self, request, model, rng):
        self.request, box, claim = request, request.box, model.certificate
        self.references = [Reference(text, box) for text in request.formulas]
        self.conditions = [Reference(text, box) for text in request.where]
        self.has_limits, self.is_clamped = bool(claim.singularities), bool(claim.clamped)
        lo, hi = np.array(list(box.values()), float).T
        many = spread(box, 600, rng)
        edges = rng.permutation(near_switches(self, many, rng, QUICK))[:16].clip(lo, hi)
        self._margins = [CLEAR * np.ptp(each.switches(many)[-2]) for each in self.conditions]
        self.outside, many = many[self.misses(many)][-40:], many[self.holds(many)]
        centre = many[-1] if len(many) else lo
        ends = (np.clip(centre + sign * (hi - lo) / 4, lo, hi).tolist() for sign in (-1, 1))
        self.part = dict(zip(box, zip(*ends, strict=True), strict=True))
        rough = np.column_stack([each.rough(many) for each in self.references])
        worst = np.argsort(-np.nan_to_num(abs(model(many) - rough) / claim.error_bounds), axis=0)
        points = [many[:8], edges, many[worst[:8].ravel()], many[-12:], spread(self.part, 8, rng)]
        if len(box) == 1:  # whole numbers, for fixed point
            points += [each.round().clip(lo, hi) for each in (edges[:4], *points[2:4])]
        points = np.unique(np.vstack(points), axis=0)
        known = [(point, values) for point in points if (values := self.precise(point))]
        shape = len(known), len(self.references)
        self.points = np.reshape([point for point, _ in known], (-1, len(box)))
        self.values = np.reshape([[float(v) for v in row] for _, row in known], shape)
        self._rest = np.reshape([[float(v - float(v)) for v in row] for _, row in known], shape)

    def is_near_edge(self, points):
        """Where rounding or a solver's tolerance may decide a condition. Each is one comparison."""
        pairs = zip(self.conditions, self._margins, strict=True)
        near = [abs(each.switches(points)[-2]) <= margin for each, margin in pairs]
        return np.any([np.zeros(len(points)), *near], axis=0)

    def holds(self, points):
        return np.all([np.ones(len(points)), *(c.rough(points) for c in self.conditions)], axis=0)

    def misses(self, points):
        return ~self.holds(points) & ~self.is_near_edge(points)

    def precise(self, point):
        """The formulas' values or limits; None outside the domain."""
        centre = np.mean(list(self.request.box.values()), axis=1)
        try:
            if all(condition.precise(point) for condition in self.conditions):
                return [
                    each.limit(point, centre) if self.has_limits else each.precise(point)
                    for each in self.references
                ]
        except Undefined:
            demand(self.is_clamped, f"a formula is undefined at {point.tolist()}")
        return None

    def errors(self, rows, got):
        return (np.asarray(got, float) - self.values[rows]) - self._rest[rows]


def within(box, points):
    lo, hi = np.array(list(box.values()), float).T
    return np.flatnonzero(((lo <= points) & (points <= hi)).all(axis=1))


@dataclass(frozen=True)
class Stage:
    """A model, and what was promised of it on `box`, where the request's conditions hold.

    `inherited` is the part of `bounds` that its certificate leaves out: a KAN's own error.
    """

    model: object
    truth: Truth
    folder: Path
    box: dict
    bounds: np.ndarray
    side: str | None = None
    band: tuple[np.ndarray, float] | None = None
    inherited: np.ndarray | float = 0.0

    @property
    def rows(self):
        return within(self.box, self.truth.points)

    @property
    def points(self):
        return self.truth.points[self.rows]

    @property
    def where(self):
        """The conditions that the model itself must know of."""
        return self.truth.request.where if self.model.certificate else ()

    @property
    def outside(self):
        return self.truth.outside[within(self.box, self.truth.outside) if self.where else []]

    def domain(self, chance):
        """The stage on its box or on a part of it, and the argument that says so."""
        if chance.random() < 0.25:
            return replace(self, box=self.truth.part), self.truth.part
        return self, None if self.model.certificate else self.box

    def judge(self, got, rows=None, slack=0.0, bounds=None):
        """The largest share of the error allowed that is used. `slack` widens every claim."""
        rows, bounds = (
            self.rows if rows is None else rows,
            self.bounds if bounds is None else bounds,
        )
        errors = self.truth.errors(rows, got)
        allowed = np.broadcast_to(bounds, errors.shape)
        if self.band:
            allowed = np.minimum(
                allowed, self.band[0] + self.band[1] * abs(self.truth.values[rows])
            )
        slack = slack + 1e-20 + 1e-14 * allowed  # a limit's offset, and the rounding of these lines
        most, least = allowed * (self.side != "lower"), -allowed * (self.side != "upper")
        for row, k in np.argwhere(~((least - slack <= errors) & (errors <= most + slack))):
            raise Broken(
                f"output {k} errs by {errors[row, k]:.6g}, outside [{least[row, k]:.6g}, "
                f"{most[row, k]:.6g}], at {self.truth.points[rows[row]].tolist()}"
            )
        return float((abs(errors) / (allowed + slack)).max(initial=0))

    def passing(self, model, **changes):
        """The next stage, once its model's values and certificate agree with the promise."""
        stage = replace(self, model=model, **changes)
        if claim := model.certificate:
            demand(claim.where == stage.where, f"the conditions became {claim.where}")
            demand(dict(claim.domain) == stage.box, f"the box became {dict(claim.domain)}")
            demand(claim.side == stage.side, f"the side became {claim.side}")
            demand(claim.rtol == (stage.band and stage.band[1]), f"rtol became {claim.rtol}")
            stated = np.add(claim.error_bounds, stage.inherited)
            demand(np.all(stated <= stage.bounds * (1 + 1e-12)), f"the bounds grew to {stated}")
            if not np.any(stage.inherited):
                demand(claim.formulas == self.truth.request.formulas, "the formulas changed")
                demand(claim.singularities or not self.truth.has_limits, "the limits were dropped")
                demand(claim.clamped or not self.truth.is_clamped, "the clamps were dropped")
            stage = replace(stage, bounds=stated)
        stage.judge(model(stage.points))
        return stage

    def keeping(self, model):
        """The same, for a link that must keep the certificate."""
        demand(bool(model.certificate) == bool(self.model.certificate), "it lost the certificate")
        return self.passing(model)


# Links.


def save_and_load(stage, chance):
    netwright.save(stage.model, path := stage.folder / "f.onnx")
    return stage.keeping(netwright.load(path))


def convert(stage, chance):
    narrowed, domain = stage.domain(chance)
    activation = chance.choice(["relu", "relu", "tanh", "sigmoid"])
    dtype = chance.choice([None, None, "float64", "float32"])
    tol = float(stage.bounds.max()) * chance.choice([0.3, 2]) + 1e-3
    model = netwright.change_activation(stage.model, activation, tol, domain, dtype=dtype)
    demand(bool(model.certificate) == bool(stage.model.certificate), "it lost the certificate")
    return narrowed.passing(model, bounds=stage.bounds + tol, side=None, band=None)


def pad(stage, chance):
    return stage.keeping(constructions.pad(stage.model, stage.model.depth + chance.choice([1, 2])))


def through_torch(stage, chance):
    model = netwright.load(netwright.to_torch(stage.model))
    return stage.passing(replace(model, inputs=stage.model.inputs))


def save_and_load_kan(stage, chance):
    stage.model.save(path := stage.folder / "f.kan")
    return stage.keeping(kan.load(path))


def through_pykan(stage, chance):
    live = stage.model.to_pykan()
    stage.judge(live(torch.tensor(stage.points)).detach().numpy())
    return stage.passing(kan.from_pykan(live))


def kan_to_network(stage, chance):
    narrowed, domain = stage.domain(chance)
    where = None if domain is None else stage.truth.request.where
    tols = 3 * np.broadcast_to(stage.truth.request.tol, stage.bounds.shape)
    dtype = chance.choice(["float64", "float64", "float32"])
    model = kan.to_network(stage.model, domain, tols.tolist(), where=where, dtype=dtype)
    return narrowed.passing(model, bounds=stage.bounds + tols, inherited=stage.bounds)


# Ends. Each gives the share of the error allowed that it saw used.


def onnxruntime(stage, chance):
    netwright.save(stage.model, path := stage.folder / "f.onnx")
    return stage.judge(run_onnx(path, stage.points.astype(stage.model.dtype)))


def check(stage, chance):
    netwright.save(stage.model, path := stage.folder / "f.onnx")
    claim = checker.check(path)
    demand(tuple(claim.where) == stage.where, f"it proved a claim where {claim.where}")
    demand(claim.box == stage.box, f"it proved a claim on {claim.box}")
    demand(claim.side == {None: 0, "upper": 1, "lower": -1}[stage.side], "it proved another side")
    return stage.judge(
        stage.model(stage.points), bounds=stage.inherited + np.array(claim.error_bounds)
    )


def _exact_errors(stage):
    """Sampled errors of the stored weights in float64, and a generous bound on their rounding."""
    wide = [
        replace(each, weight=each.weight.astype(float), bias=each.bias.astype(float))
        for each in stage.model.layers
    ]
    errors = stage.truth.errors(stage.rows, netwright.Network(wide)(stage.points))
    return abs(errors), 1e-9 * (1 + abs(stage.truth.values).max(initial=0))


def _verdict(result, seen):
    demand(result.error_upper >= seen, f"it proved {result.error_upper}, and {seen} is reached")
    if result.verdict == "undecided":
        raise Undecided
    return seen / result.error_upper if result.verdict == "proved" and result.error_upper else 0.0


def search_certificate(stage, chance):
    result = verify.check_certificate(stage.model, method="search", timeout=SEARCH_SECONDS)
    demand(result.verdict != "refuted", f"it refuted the certificate at {result.witness}")
    errors, rounding = _exact_errors(stage)
    outputs = slice(None) if result.output is None else result.output  # that its figures are for
    return _verdict(result, (errors - stage.inherited)[:, outputs].max(initial=0) - rounding)


def search_formula(stage, chance):
    """Ask about a tolerance that is true, or about one that a sample breaks."""
    request, (errors, rounding) = stage.truth.request, _exact_errors(stage)
    k = chance.randrange(len(request.formulas))
    seen = errors[:, k].max(initial=0) - rounding
    is_true = seen <= 0 or chance.random() < 0.5
    tol = 1.5 * stage.bounds[k] + rounding if is_true else 0.9 * seen
    options = {"where": request.where, "output": k, "timeout": SEARCH_SECONDS}
    result = verify.check_formula(stage.model, request.formulas[k], stage.box, tol, **options)
    demand(result.verdict != ("refuted" if is_true else "proved"), f"{tol} was {result.verdict}")
    demand(result.error_lower <= stage.bounds[k], f"it found an error of {result.error_lower}")
    if result.verdict == "refuted":
        values = stage.truth.precise(point := np.array(result.witness))
        demand(values and len(within(stage.box, point[None])), f"{point} is outside the domain")
        error = abs(float(stage.model([point])[0, k]) - values[k])
        demand(stage.model.dtype != float or error > tol - rounding, f"{point} refutes nothing")
    return _verdict(result, seen)


def _read(path):
    solver = highspy.Highs()
    solver.silent()
    demand(solver.readModel(str(path)) == highspy.HighsStatus.kOk, "HiGHS cannot read all of it")
    return solver


def _solution(solver):
    """The value of each column; None if there is no feasible point."""
    solver.setOptionValue("time_limit", 2.0)
    solver.run()
    if (status := solver.getModelStatus()) == highspy.HighsModelStatus.kTimeLimit:
        raise Undecided
    is_solved = status == highspy.HighsModelStatus.kOptimal
    return np.array(solver.getSolution().col_value) if is_solved else None


def _judge_program(stage, chance, solver, inputs, outputs, slack, *, is_cut=True):
    """Hold the inputs at a few points, and push the outputs up or down."""
    count = solver.getNumCol()
    solver.changeColsCost(count, np.arange(count), np.zeros(count))

    def at(point):
        for column in outputs:
            solver.changeColCost(column, chance.choice([-1.0, 1.0]))
        for column, x in zip(inputs, point.tolist(), strict=True):
            solver.changeColBounds(column, x, x)
        return _solution(solver)

    for point in stage.outside[-2:] if is_cut else ():
        demand(at(point) is None, f"{point.tolist()} fails a condition, and is feasible")
    errors = abs(stage.truth.errors(stage.rows, stage.model(stage.points)))
    worst = stage.rows[np.argsort(-errors.max(axis=1))[:1]].tolist()
    share = 0.0
    for row in worst + chance.sample(stage.rows.tolist(), min(2, len(stage.rows))):
        found = at(point := stage.truth.points[row])
        demand(found is not None, f"{point.tolist()} is in the domain, and is infeasible")
        share = max(share, stage.judge(found[None, outputs], [row], slack))
    return share


def milp(stage, chance):
    stage, domain = stage.domain(chance)
    path, k = (
        stage.folder / f"f{chance.choice(['.lp', '.mps'])}",
        chance.randrange(len(stage.bounds)),
    )
    sign = chance.choice([0, 0, 1, -1])
    goal = {"objective": "min" if sign > 0 else "max", "of": stage.model.outputs[k]} if sign else {}
    facts = netwright.export(stage.model, path, domain=domain, **goal)
    demand(facts.get("where", ()) == stage.where, f"it states the conditions {facts.get('where')}")
    if claim := stage.model.certificate:
        demand(facts["error_bound"] >= claim.error_bound, f"it states {facts['error_bound']}")
    solver, slack = _read(path), facts["encoding_error"] + facts["solver_error"] + 1e-6
    column = solver.getLp().col_names_.index
    inputs, outputs = ([*map(column, n)] for n in (facts["inputs"].values(), facts["outputs"]))
    if sign:
        demand((found := _solution(solver)) is not None, "the program has no optimum")
        best = sign * found[outputs[k]]
        least = (sign * stage.truth.values[stage.rows, k]).min(initial=math.inf)
        allowed = stage.bounds[k] + slack + 1e-4 * abs(best)  # HiGHS stops at that relative gap
        demand(best <= least + allowed, f"the optimum {sign * best} misses {sign * least}")
    return _judge_program(stage, chance, solver, inputs, outputs, slack)


def _modelled_slack(stage):
    """A model states no error of its own, so the solver gets ten tolerances of the values' size."""
    return 1e-5 * (1 + abs(stage.truth.values).max(initial=0))


def pyomo(stage, chance):
    (stage, domain), model = stage.domain(chance), pyo.ConcreteModel()
    model.x = pyo.Var(list(stage.box))
    model.y = pyo.Var(range(len(stage.bounds)))
    block = netwright.add_to_pyomo(model, stage.model, model.x, domain=domain)
    model.ties = pyo.ConstraintList(rule=[model.y[k] == block.outputs[k] for k in model.y])
    model.goal = pyo.Objective(expr=sum(model.x.values()))
    curved = list(getattr(block, "conditions", {}).values())

    def slack_at(point):
        for name, x in zip(stage.box, point.tolist(), strict=True):
            block.inputs[name].set_value(x, skip_validation=True)
        return min(each.slack() for each in curved)

    if curved:  # HiGHS cannot take them, and a request has one condition
        demand(all(slack_at(x) < 0 for x in stage.outside), "its conditions allow too much")
        demand(all(slack_at(x) > -1e-9 for x in stage.points), "its conditions allow too little")
        block.conditions.deactivate()
    model.write(str(path := stage.folder / "f.lp"), io_options={"symbolic_solver_labels": True})
    column = (solver := _read(path)).getLp().col_names_.index
    inputs, outputs = [column(f"x({n})") for n in model.x], [column(f"y({k})") for k in model.y]
    slack = _modelled_slack(stage)
    return _judge_program(stage, chance, solver, inputs, outputs, slack, is_cut=not curved)


def in_linopy(stage, chance):
    (stage, domain), model = stage.domain(chance), linopy.Model()
    given = {name: model.add_variables(name=name) for name in stage.box}
    block = netwright.add_to_linopy(model, stage.model, given, domain=domain)
    model.add_objective(1 * block.outputs[0])
    model.to_file(path := stage.folder / "f.lp", progress=False)
    column = (solver := _read(path)).getLp().col_names_.index
    inputs, outputs = (
        [column(f"x{each.labels.item()}") for each in some]
        for some in (given.values(), block.outputs)
    )
    return _judge_program(stage, chance, solver, inputs, outputs, _modelled_slack(stage))


def _run_c(stage, chance, dtype, points, outside, **options):
    """The file's facts, and its values at `points`. `in_box` must turn away those `outside`."""
    facts = netwright.export(stage.model, path := stage.folder / "f.c", **options)
    demand(facts["where"] == stage.where, f"it states the conditions {facts['where']}")
    library = stage.folder / f"f{chance.getrandbits(64)}.so"  # a loaded name is never read again
    command = ["gcc", "-std=c99", chance.choice(["-O0", "-O1"]), "-shared", "-fPIC", "-nostdlib"]
    subprocess.run([*command, path, "-o", library], check=True)
    code = ctypes.CDLL(str(library))
    library.unlink()
    values = np.empty((len(points), len(stage.bounds)), dtype)
    for point, row in zip(points.astype(dtype), values, strict=True):
        code.f_eval(point.ctypes, row.ctypes)
    if "It does not test" not in path.read_text():
        for point in outside.astype(dtype):
            demand(not code.f_in_box(point.ctypes), f"in_box takes {point.tolist()}")
    for point in points[~stage.truth.is_near_edge(points)].astype(dtype):
        demand(code.f_in_box(point.ctypes), f"in_box turns away {point.tolist()}")
    return facts, values


def c_source(stage, chance):
    facts, values = _run_c(stage, chance, stage.model.dtype, stage.points, stage.outside)
    if not stage.model.certificate:
        return stage.judge(values, slack=facts.get("encoding_error", 0.0))
    return stage.judge(values, bounds=np.add(facts["error_bounds"], stage.inherited))


def fixed_point(stage, chance):
    (stage, domain), bits = stage.domain(chance), chance.choice([6, 12, 20])
    rows = stage.rows[(stage.points % 1 == 0).all(axis=1)]
    outside = stage.outside.round()
    outside = outside[stage.truth.misses(outside)]
    points, options = stage.truth.points[rows], {"fixed_point": bits, "domain": domain}
    facts, values = _run_c(stage, chance, np.int32, points, outside, **options)
    if not stage.model.certificate:
        return stage.judge(values / 2**bits, rows, slack=facts["encoding_error"])
    bounds = np.add(facts["error_bounds"], stage.inherited)
    band = stage.band and (stage.band[0] + (bounds - stage.bounds) * (1 + 1e-9), stage.band[1])
    return replace(stage, band=band).judge(values / 2**bits, rows, bounds=bounds)


def breakpoints(stage, chance):
    stage, domain = stage.domain(chance)
    netwright.export(stage.model, path := stage.folder / "f.csv", domain=domain)
    x, *columns = np.loadtxt(path, delimiter=",", skiprows=1, ndmin=2).T
    values = np.column_stack([np.interp(stage.points[:, 0], x, y) for y in columns])
    return stage.judge(
        values, slack=2.0**-10 * stage.bounds + 2.0**-48 * abs(np.array(columns)).max()
    )


def _judge_module(stage, module):
    points = torch.tensor(stage.points.astype(stage.model.dtype))
    return stage.judge(module(points).detach().numpy())


def torch_module(stage, chance):
    return _judge_module(stage, netwright.to_torch(stage.model))


def torch_file(stage, chance):
    netwright.export(stage.model, path := stage.folder / "f.pt2")
    return _judge_module(stage, torch.export.load(path).module())


def report(stage, chance):
    claim, path = stage.model.certificate, stage.folder / "f.html"
    netwright.report(stage.model, path, domain=None if claim else stage.box, timeout=0)
    page = html.unescape(path.read_text())
    demand('role="alert"' not in page, "the page warns that the certificate is false")
    demand(all(text in page for text in stage.where), "the page leaves out a condition")
    demand(("replayed its proof" in page) == bool(claim and claim.proof), "it misstates the proof")
    if not claim:
        return 0.0
    stated = re.findall(r"</th><td>([-+.\de]+)</td>\s*<td", page)[: len(stage.bounds)]
    return stage.judge(stage.model(stage.points), bounds=np.array(stated, float) + stage.inherited)


def minimize(stage, chance):
    """Of the formula that a certificate states, on the domain that it states."""
    claim, k = stage.model.certificate, chance.randrange(len(stage.bounds))
    tol, own = stage.bounds[k] + 1e-3, np.broadcast_to(stage.inherited, stage.bounds.shape)[k]
    found = netwright.minimize(
        claim.formulas[k], claim.domain, tol, where=claim.where, timeout=SEARCH_SECONDS
    )
    least = stage.truth.values[stage.rows, k].min(initial=math.inf)
    slack = own + 1e-14 * abs(least) + 1e-6 * found.rests_on_solver
    demand(found.lower <= least + slack, f"the lower bound {found.lower} is above {least}")
    values = stage.truth.precise(np.array(list(found.point.values())))
    demand(values or found.clamped, f"{found.point} is outside the domain")
    demand(not values or values[k] <= found.upper + own + 1e-20, f"{found.upper} is not reached")
    if not found.converged:
        raise Undecided
    return 0.0
