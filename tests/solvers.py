"""Solve an MPS or LP file with each solver's default settings, as a user would.

Each function returns the value of every variable, and the objective's under "obj".
"""

import shutil
import subprocess

import numpy as np
import pytest


def highs(path):
    highspy = pytest.importorskip("highspy")
    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    assert solver.readModel(str(path)) == highspy.HighsStatus.kOk  # so nothing was dropped
    solver.run()
    assert solver.getModelStatus() == highspy.HighsModelStatus.kOptimal
    values = zip(solver.getLp().col_names_, solver.getSolution().col_value, strict=True)
    return dict(values, obj=solver.getInfo().objective_function_value)


def scip(path):
    model = pytest.importorskip("pyscipopt").Model()
    model.hideOutput()
    model.readProblem(str(path))
    model.optimize()
    assert model.getStatus() == "optimal"
    return {each.name: model.getVal(each) for each in model.getVars()} | {"obj": model.getObjVal()}


def cbc(path):
    text, exact = path.with_suffix(".txt"), path.with_suffix(".bin")
    _run("cbc", path, "solve", "printingOptions", "all", "solution", text, "saveSolution", exact)
    status, *lines = text.read_text().replace("**", "").splitlines()
    assert status.startswith("Optimal")
    rows, columns = np.fromfile(exact, np.intc, 2)
    numbers = np.fromfile(exact, offset=8)  # the objective, the rows' values and duals, the columns
    names = [line.split()[1] for line in lines[rows:]]
    return dict(zip(names, numbers[1 + 2 * rows :][:columns], strict=True), obj=numbers[0])


def glpk(path):
    model, solution = path.with_suffix(".glp"), path.with_suffix(".txt")
    reader = "--lp" if path.suffix == ".lp" else "--freemps"
    _run("glpsol", reader, path, "--wglp", model, "--write", solution)
    names = [line.split()[3] for line in model.read_text().splitlines() if line.startswith("n j")]
    lines = [line.split() for line in solution.read_text().splitlines()]
    (status,) = (line for line in lines if line[0] == "s")
    assert status[4] == ("o" if status[1] == "mip" else "f")
    values = [float(line[2 if status[1] == "mip" else 3]) for line in lines if line[0] == "j"]
    return dict(zip(names, values, strict=True), obj=float(status[-1]))


def _run(program, *arguments):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    subprocess.run([program, *map(str, arguments)], capture_output=True, check=True, timeout=60)


SOLVERS = [highs, *(pytest.param(each, marks=pytest.mark.long) for each in (scip, cbc, glpk))]
