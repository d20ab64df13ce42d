"""Newton's step by itself, on functions whose derivatives are written out."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from jaxlm.objectives import Box, Evaluation
from jaxlm.runtime import precise
from jaxlm.solvers import Rules, Stop, newton, trust_region
from jaxlm.solvers.newton import Room

RULES = Rules(max_iter=100, tol=1e-13)
ANYWHERE = Room()


@pytest.fixture(autouse=True)
def _precise():
    with precise():
        yield


def evaluation(value, score, information):
    one = np.ones_like(value)
    return Evaluation(value, np.array(score), np.array(information), one, one, one)


def quadratic(at):
    a, b = at[0] - 1, at[1] + 2
    return evaluation(
        -(a * a + a * b + b * b), [-2 * a - b, -a - 2 * b], np.multiply.outer([[2, 1], [1, 2.0]], 1 + 0 * a)
    )


def banana(at):
    a, b = at
    value, score = (
        -((1 - a) ** 2) - 100 * (b - a * a) ** 2,
        [2 * (1 - a) + 400 * a * (b - a * a), 200 * (a * a - b)],
    )
    return evaluation(value, score, [[2 - 400 * b + 1200 * a * a, -400 * a], [-400 * a, 200 + 0 * a]])


def rising(at):
    return evaluation(-np.exp(-at[0]), np.exp(-at), np.exp(-at)[None])


def logarithm(at):
    return evaluation(np.log(at[0]) - at[0], 1 / at - 1, at[None] ** -2)


def saddle(at):
    return evaluation(at[0] ** 2 - at[1] ** 2, [2 * at[0], -2 * at[1]], np.diag([-2, 2.0])[..., None])


def run(function, start, room=ANYWHERE, rules=RULES, advance=newton.advance):
    state = newton.init(np.array(start, float)[:, None])
    while state.stop == Stop.RUNNING:
        state = advance(state, function(np.asarray(state.trial)), room, rules)
    return newton.conclude(state, room)


def test_one_step_reaches_the_top_of_a_quadratic():
    state = newton.init(np.array([[5.0], [5.0]]))
    state = newton.advance(state, quadratic(state.trial), ANYWHERE, RULES)
    assert_allclose(state.trial[:, 0], [1, -2])
    assert_allclose(state.promised, -quadratic(state.coef).value)
    outcome = run(quadratic, [5, 5])
    assert (outcome.converged, outcome.steps) == (True, 2)
    assert_allclose(outcome.cov[0], np.array([[2, -1], [-1, 2]]) / 3)


def test_a_step_out_of_the_domain_is_rejected_and_shortened():
    state = newton.init(np.array([[3.0]]))
    state = newton.advance(state, logarithm(state.trial), ANYWHERE, RULES)
    assert_allclose(state.trial, -3)
    state = newton.advance(state, logarithm(state.trial), ANYWHERE, RULES)
    assert state.coef == 3 and 2 < state.trial < 3
    assert_allclose(run(logarithm, [3]).coef, 1)


@pytest.mark.parametrize(
    "advance", [newton.advance, jax.jit(newton.advance, static_argnums=3)], ids=["numpy", "jax"]
)
@pytest.mark.parametrize("start", [(-1.2, 1), (0, 3)], ids=["concave", "indefinite"])
def test_the_trust_region_follows_a_curved_valley(start, advance):
    outcome = run(banana, start, advance=advance)
    assert outcome.converged
    assert_allclose(outcome.coef, 1, rtol=1e-10)


def test_a_bound_holds_one_coefficient_and_the_other_follows():
    outcome = run(quadratic, [5, 5], Room(Box(np.array([[3], [-np.inf]]), np.full((2, 1), np.inf))))
    assert_allclose(outcome.coef[0], [3, -3])
    assert_allclose(outcome.cov[0], [[0, 0], [0, 0.5]])


@pytest.mark.parametrize(
    ("function", "start", "rules", "reason"),
    [
        (rising, [0], RULES, Stop.DRIFTING),
        (saddle, [0, 0], RULES, Stop.FLAT),
        (logarithm, [-1], RULES, Stop.STALLED),
        (banana, [-1.2, 1], RULES._replace(max_iter=3), Stop.STALLED),
    ],
)
def test_why_a_run_stops(function, start, rules, reason):
    outcome = run(function, start, rules=rules)
    assert (outcome.stop, outcome.nobs) == (reason, 1)


def test_a_batch_takes_the_steps_of_its_problems_alone(rng):
    starts = rng.normal(0, 2, (2, 9))
    together, alone = newton.init(starts), [newton.init(start[:, None]) for start in starts.T]
    for _ in range(5):
        together = newton.advance(together, banana(together.trial), ANYWHERE, RULES)
        alone = [newton.advance(state, banana(state.trial), ANYWHERE, RULES) for state in alone]
    assert_allclose(together.trial, np.hstack([state.trial for state in alone]), rtol=1e-7)
    assert_array_equal(together.full, np.hstack([state.full for state in alone]))


def test_a_damped_step_solves_a_shifted_system_at_the_radius(rng):
    root = rng.normal(size=(20, 4, 4))
    information, score = (root + root.mT).T, rng.normal(size=(4, 20))
    step = trust_region.damped_step(information, score, np.ones((4, 20)), np.full(20, 0.1))
    assert_allclose(np.linalg.norm(step, axis=0), 0.095, atol=0.015)
    damping = (score - np.einsum("ijb,jb->ib", information, step)) / step
    assert_allclose(damping, np.broadcast_to(damping[0], damping.shape), rtol=1e-6)
    assert (damping[0] + np.linalg.eigvalsh(information.T)[:, 0] > 0).all()
