"""From a request for a width or a tolerance to a measured network, for either domain."""

import math
from dataclasses import dataclass

from netwright.arguments import checked_tolerance, whole_number
from netwright.errors import InputError, UnreachableError
from netwright.network.network import Network
from netwright.separation.sampling.greedy import MARGIN, Candidates, meets, search
from netwright.separation.sampling.problem import Problem, Sampler, refitted

MAX_DIM = 10_000
MAX_VARIABLES = 1000  # that the function depends on
_MAX_FITTED = 4096
_MAX_SEARCHED = 1024  # unless more are asked for
_MAX_SAMPLED = 200_000
_MAX_WEIGHTS = 30_000_000
_PILOT = 512


@dataclass(frozen=True)
class SampledNetwork:
    """A network of one hidden layer, with its estimated error. Nothing about it is proved.

    Attributes
    ----------
    error, standard_error
        The L² error under the uniform probability measure, from `samples` fresh points.
    method
        "sampled", "refitted" (sampled, then least squares) or "greedy".
    """

    network: Network
    error: float
    standard_error: float
    samples: int
    method: str


@dataclass(frozen=True)
class Request:
    """Checked arguments. `units` is the width asked for, or with `tol` the most allowed."""

    units: int
    tol: float | None
    refit: bool
    greedy: bool

    @staticmethod
    def of(
        dim: int, units: int | None, tol: float | None, refit: bool, greedy: bool | None
    ) -> "Request":
        if units is None and tol is None:
            raise InputError("give `units`, the width to build, or `tol`, the L2 error to reach")
        tol = None if tol is None else checked_tolerance(tol)
        greedy = (tol is not None and refit) if greedy is None else greedy
        if greedy and not refit:
            raise InputError("`greedy=True` chooses units by refitting; leave out `refit=False`")
        most = min(_MAX_FITTED if refit else _MAX_SAMPLED, _MAX_WEIGHTS // dim)
        if units is None:
            return Request(min(most, _MAX_SEARCHED) if greedy else most, tol, refit, greedy)
        if (units := whole_number(units, "`units`", 3)) > most:
            remedy = "fewer, or pass `refit=False`" if most == _MAX_FITTED else "fewer"
            raise InputError(f"`units` is {units:,} but the limit is {most:,}; ask for {remedy}")
        return Request(units, tol, refit, greedy)


def check_variables(count: int) -> None:
    if count > MAX_VARIABLES:
        raise InputError(
            f"the function depends on {count:,} variables but the limit is {MAX_VARIABLES:,}; "
            "give a formula in fewer"
        )


def by_search(problem: Problem, request: Request, candidates: Candidates) -> SampledNetwork:
    model, estimate = search(problem, candidates, request.units - 2 * problem.linear, request.tol)
    return SampledNetwork(model.network(problem), *estimate, "greedy")


def by_sampling(problem: Problem, request: Request, sampler: Sampler) -> SampledNetwork:
    """Draw the units asked for; or for a tolerance, as many as the law N^(−1/2) then predicts."""
    limit, method = request.units - 2 * problem.linear, "refitted" if request.refit else "sampled"
    tol = request.tol
    count = limit if tol is None else min(_PILOT // 16, limit)
    while True:
        model = refitted(problem, sampler(count)) if request.refit else sampler(count)
        estimate = model.error(problem)
        if tol is None or meets(estimate, tol):
            return SampledNetwork(model.network(problem), *estimate, method)
        needed = count * min((estimate[0] + MARGIN * estimate[1]) / tol, 1e100) ** 2
        if count == limit or (count >= _PILOT and needed > 2 * limit):
            raise UnreachableError(
                f"{count:,} sampled units reach an estimated L2 error of {estimate[0]:.3g}, so "
                f"{tol:g} takes about {needed:.2g}, and the limit is {request.units:,}; raise "
                "`tol`, or let the units be chosen with `refit=True` and `greedy=True`"
            )
        count = min(math.ceil(1.2 * needed), 16 * count, limit)
