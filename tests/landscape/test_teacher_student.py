"""The teacher-student experiment, against NumPy, Monte Carlo, autograd and the published shares."""

import json
import threading

import mpmath
import numpy as np
import pytest
from scipy.stats import binomtest, fisher_exact
from teacher import PUBLISHED, loss_and_gradient, numpy_runs

from netwright.errors import InputError
from netwright.landscape import teacher_student
from netwright.landscape.teacher.kernel import descend, start

COMMAND = ("landscape", "teacher-student")


def one_step(w):
    """The compiled loss and gradient at `w`."""
    width, teacher = w.shape
    (here,), (there,) = (descend(iter([(0, w)]), teacher, width, 1.0, steps) for steps in (0, 1))
    return here.loss, w - there.weights


@pytest.mark.parametrize(("teacher", "width"), [(1, 1), (1, 3), (3, 1), (4, 4), (5, 9), (21, 14)])
def test_loss_and_gradient_match_numpy(teacher, width):
    w = start(teacher, width, 1, 0)
    loss, gradient = one_step(w)
    losses, gradients = loss_and_gradient(w[None])

    np.testing.assert_allclose(loss, losses[0], atol=1e-13, rtol=0)
    np.testing.assert_allclose(gradient, gradients[0], atol=1e-14, rtol=0)


def test_loss_and_gradient_match_autograd_on_samples():
    torch = pytest.importorskip("torch")
    w = torch.tensor(start(3, 5, 0, 0), requires_grad=True)
    x = torch.tensor(np.random.default_rng(0).standard_normal((1_000_000, 3)))
    sampled = (((x @ w.T).relu().sum(1) - x.relu().sum(1)) ** 2).mean() / 2
    sampled.backward()
    loss, gradient = one_step(start(3, 5, 0, 0))

    assert loss == pytest.approx(sampled.item(), rel=0.01)
    np.testing.assert_allclose(gradient, w.grad, atol=0.006)


def test_the_arccosine_is_accurate_to_rounding():
    with mpmath.workdps(30):
        for angle in np.linspace(0.1, 2 * np.pi + 0.1, 200):
            w = np.array([np.cos(angle), np.sin(angle)])
            if abs(w).max() < 0.99:  # nearer to an axis, the cosine's own rounding is magnified
                unit = mpmath.matrix(w.tolist()) / mpmath.hypot(*w)
                sines = sum(mpmath.sqrt(1 - c * c) for c in unit)
                exact = [(mpmath.pi * a - sines * c - mpmath.acos(-c)) / (2 * mpmath.pi)
                         for a, c in zip(w, unit, strict=True)]  # fmt: skip
                assert abs(one_step(w[None])[1][0] - np.array(exact, float)).max() < 6e-16


def test_parallel_opposite_and_zero_units_are_no_trouble():
    w = np.array([[1.0, 2, 3], [1, 2, 3], [-2, -4, -6], [1, 0, 0], [0, -1, 0]]) / 3
    losses, gradients = loss_and_gradient(w[None])
    loss, gradient = one_step(np.vstack([w, np.zeros(3)]))

    assert loss == pytest.approx(losses[0], abs=1e-13)
    np.testing.assert_allclose(gradient[:-1], gradients[0], atol=1e-13)
    assert np.isfinite(gradient).all()


@pytest.mark.parametrize(("teacher", "width"), [(8, 8), (3, 5), (2, 1)])
def test_whole_runs_match_numpy(teacher, width):
    found = teacher_student(teacher, width, 12, seed=3)
    losses, steps = numpy_runs(teacher, width, 12, seed=3)

    np.testing.assert_array_equal(found.steps, steps)
    np.testing.assert_allclose(found.losses, losses, atol=1e-12, rtol=0)
    np.testing.assert_array_equal(found.outcomes == "stuck", losses > 1e-3)


@pytest.mark.parametrize(
    ("width", "runs"), [(6, 1000), pytest.param(10, 500, marks=pytest.mark.long), (20, 24)]
)
def test_shares_match_the_published_ones(width, runs):
    counts = teacher_student(width, width, runs).counts
    table = [[counts["stuck"], counts["solved"]], [PUBLISHED[width], 1000 - PUBLISHED[width]]]

    assert counts["stuck"] + counts["solved"] == runs
    assert counts["stuck"] > 0
    assert fisher_exact(table).pvalue > 0.01


def test_starts_have_variance_one_over_d_and_differ():
    starts = np.array([start(50, 40, seed, run) for seed in (0, 1) for run in (0, 1)])

    assert starts.var() == pytest.approx(1 / 50, rel=0.05)
    assert len(np.unique(starts)) == starts.size


def test_a_run_depends_on_neither_batching_nor_threads(monkeypatch):
    whole = teacher_student(7, 7, 23)
    for threads, runs in ((1, range(23)), (5, range(23)), (2, range(22, 3, -3)), (1, range(9, 10))):
        monkeypatch.setattr(
            f"{teacher_student.__module__}.thread_limit", lambda threads=threads: threads
        )
        part = teacher_student(7, 7, runs)
        for name in ("losses", "gradients", "steps", "outcomes"):
            np.testing.assert_array_equal(getattr(part, name), getattr(whole, name)[list(runs)])


def test_a_stuck_student_is_a_network_with_that_loss():
    found = teacher_student(10, 10, range(5, 15))
    at = int(np.argmax(found.losses))
    x = np.random.default_rng(0).standard_normal((200_000, 10))
    errors = found.student(found.runs[at])(x)[:, 0] - np.maximum(x, 0).sum(1)

    assert found.outcomes[at] == "stuck"
    assert np.mean(errors**2) / 2 == pytest.approx(found.losses[at], rel=0.02)
    with pytest.raises(InputError, match="`run` must be in"):
        found.student(0)


def test_the_command_prints_an_exact_interval_and_draws(cli, tmp_path):
    sizes = ("--teacher", 10, "--width", 10, "--runs", 40)
    status, output, errors = cli(*COMMAND, *sizes, "--json", "--plot", tmp_path / "runs.png")
    facts = json.loads(output)

    assert (status, errors) == (0, "")
    assert 0 < facts["stuck_share"] == facts["stuck"] / 40 < 1
    assert facts["stuck_interval"] == pytest.approx(binomtest(facts["stuck"], 40).proportion_ci())
    assert (tmp_path / "runs.png").stat().st_size > 10_000
    assert f"stuck: {facts['stuck']} of 40 runs" in cli(*COMMAND, *sizes)[1]


@pytest.mark.parametrize(
    ("flags", "outcome", "remedy"),
    [(("--teacher", 100), "diverged", "--step 0.02"), (("--teacher", 6), "unfinished", "--max-s")],
)
def test_runs_that_never_stop_are_reported(cli, tmp_path, flags, outcome, remedy):
    arguments = (*COMMAND, *flags, "--runs", 5, "--max-steps", 60)
    facts = json.loads(cli(*arguments, "--json", "--plot", tmp_path / "runs.svg")[1])

    assert (facts[outcome], facts["stuck_share"], facts["stuck_interval"]) == (5, 0, [0, 1])
    assert (facts["best_loss"] is None) == (outcome == "diverged")
    assert facts["most_steps"] <= 60
    assert remedy in cli(*arguments)[1]


def test_a_narrow_student_is_compared_with_the_best_run(cli):
    found = teacher_student(4, 2, 8)

    assert (found.stuck_share, found.above_best_share) == (1, 0)
    assert "narrower" in cli(*COMMAND, "--teacher", 4, "--width", 2, "--runs", 2)[1]
    wide = teacher_student(10, 10, 20)
    assert wide.above_best_share == wide.stuck_share > 0


def test_an_interrupt_ends_every_thread():
    def interrupt(text):
        if "runs" in text:
            raise KeyboardInterrupt

    before = set(threading.enumerate())
    with pytest.raises(KeyboardInterrupt):
        teacher_student(30, 30, 1000, step=1e-9, max_steps=10**9, progress=interrupt)
    for thread in set(threading.enumerate()) - before:
        thread.join(30)
        assert not thread.is_alive()


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--teacher", 0),
        ("--width", 1001),
        ("--runs", 0),
        ("--runs", 10**12),
        ("--step", "nan"),
        ("--step", 0),
        ("--seed", -1),
        ("--plot", "plot.txt"),
    ],
)
def test_bad_input_is_refused(cli, flag, value):
    status, output, errors = cli(*COMMAND, "--teacher", 3, flag, value)

    assert (status, output) == (2, "")
    assert flag[2:] in errors


@pytest.mark.parametrize("runs", [range(0), range(-1, 3), range(10**30), 2.0, [1]])
def test_bad_runs_are_refused(runs):
    with pytest.raises(InputError, match="runs"):
        teacher_student(3, 3, runs)
