"""A model of an equation as an archive, and back. docs/reduced-files.md lists the contents."""

from typing import Any

import numpy as np

from netwright.arrays import Floats
from netwright.errors import InputError
from netwright.formula.box import checked_tolerance, make_box
from netwright.rom.archive import Archive
from netwright.rom.chebyshev.train import Train
from netwright.rom.equations.advection import Advection
from netwright.rom.equations.base import Solution
from netwright.rom.equations.burgers import Burgers
from netwright.rom.equations.model import EQUATIONS, EquationModel
from netwright.rom.equations.profile import Profile
from netwright.rom.equations.setting import ROLES, Field, Setting
from netwright.rom.equations.wave import Wave


def packed(model: EquationModel) -> Archive:
    solution = model._solution
    header: dict[str, Any] = {
        "kind": "equation",
        "equation": model.equation,
        "domain": list(model.domain.items()),
        "tol": model.tol,
        "estimated_error": model.estimated_error,
    }
    trains: dict[str, Train] = {}
    arrays: dict[str, Any] = {}
    profiles = {"initial": solution.profile}
    if isinstance(solution, Advection | Wave):
        header["speed"] = solution.speed.formula.text
    if isinstance(solution, Advection):
        trains = {f"front{j}": front for j, front in enumerate(solution.fronts)}
        trains |= {"feet": solution.feet} if solution.feet else {}
    if isinstance(solution, Wave) and solution.velocity:
        profiles["velocity"] = solution.velocity
    if isinstance(solution, Wave | Burgers):
        arrays = {f"nodes{j}": own for j, own in enumerate(solution.shares)}
    for name, profile in profiles.items():
        bits = profile.bits.astype(int).tolist()
        header[name] = {"formula": profile.field.formula.text, "span": profile.span, "steps": bits}
        trains |= {f"{name}/break{j}": each for j, each in enumerate(profile.breaks)}
    for name, train in trains.items():
        arrays |= {f"{name}/core{k}": core for k, core in enumerate(train.cores)}
    return Archive(header, arrays)


def unpacked(archive: Archive) -> EquationModel:
    header, equation = archive.header, archive.header["equation"]
    if equation not in EQUATIONS:
        raise ValueError("its equation is unknown")
    try:
        setting, tol = (
            Setting.of(make_box(dict(header["domain"]))),
            checked_tolerance(header["tol"]),
        )
        profile = _profile(archive, "initial", setting)
        pushes = _profile(archive, "velocity", setting) if "velocity" in header else None
        speed = (
            None if equation == "burgers" else Field.parse(ROLES["speed"], header["speed"], setting)
        )
    except InputError as error:
        raise ValueError(str(error)) from None
    solution: Solution
    if speed is None:
        solution = Burgers(profile, _shares(archive, profile))
    elif equation == "wave":
        solution = Wave(speed, profile, pushes, _shares(archive, pushes) if pushes else [], tol)
    else:
        is_conserved = equation == "conservative"
        fronts = (_train(archive, f"front{j}", setting.ranges) for j in range(len(profile.breaks)))
        has_map = "feet/core0" in archive.arrays or is_conserved or not profile.is_flat.all()
        feet = _train(archive, "feet", setting.box(setting.interval)) if has_map else None
        solution = Advection(speed, profile, is_conserved, tuple(fronts), feet, tol)
    return EquationModel(equation, solution, tol, float(header["estimated_error"]))


def _profile(archive: Archive, name: str, setting: Setting) -> Profile:
    entry = archive.header[name]
    field = Field.parse(ROLES[name], entry["formula"], setting)
    bits = np.array(entry["steps"], float).reshape(len(entry["steps"]), len(field.steps))
    if not len(bits) or not np.isin(bits, (0, 1)).all():
        raise ValueError(f"the pieces of {name} are impossible")
    breaks = (_train(archive, f"{name}/break{j}", setting.ranges) for j in range(len(bits) - 1))
    return Profile(field, make_box({"x": entry["span"]})["x"], tuple(breaks), bits)


def _train(archive: Archive, name: str, box: Floats) -> Train:
    cores: list[Floats] = []
    for k in range(len(box)):
        ranks = cores[-1].shape[2] if cores else 1, None if k + 1 < len(box) else 1
        cores.append(archive.array(f"{name}/core{k}", ranks[0], None, ranks[1]))
    return Train(box, tuple(cores))


def _shares(archive: Archive, profile: Profile) -> list[Floats]:
    shares = [archive.array(f"nodes{j}", None) for j in range(len(profile.pieces))]
    if not all(own[0] == 0 and own[-1] == 1 and (np.diff(own) > 0).all() for own in shares):
        raise ValueError("the nodes are out of order")
    return shares
