import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog

from advbench import attacks
from advbench.attacks.apgd import checkpoint_gaps
from advbench.attacks.square import _bump
from advbench.attacks.windows import window_size
from advbench.threat import Threat
from tests.helpers import Linear, linear_model

shortest = jax.jit(lambda threat, *arguments: threat.shortest(*arguments))


def test_apgd_checks_at_the_published_steps():
    assert np.flatnonzero(checkpoint_gaps(100)).tolist() == [22, 41, 57, 70, 80, 87, 93, 99]


@pytest.mark.parametrize("loss", ["dlr", "targeted"])
def test_dlr_ignores_the_scale_and_shift_of_the_logits(loss):
    case, options = Linear(), {"threat": "l2:0.05", "attacks": attacks.APGD(steps=3, loss=loss)}
    scaled = case.evaluate(linear_model(1024 * case.w, 1024 * case.b + 7), **options)
    assert scaled.adversarial == pytest.approx(case.evaluate(**options).adversarial, abs=1e-3)


@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("attack", ["apgd:loss=targeted", "fab", "autoattack", "auto"])
def test_a_targeted_search_is_exact_on_a_linear_model(attack, norm):
    case = Linear()
    radius = case.splitting_radius(norm)
    run = case.evaluate(threat=f"{norm}:{radius}", attacks=attack, verdict_only=True)
    assert np.array_equal(run.robust, case.distances(norm) > radius)


@pytest.mark.parametrize(("norm", "slack"), [("linf", 0.99), ("l2", 0.8)])
def test_square_comes_close_to_the_exact_distance(norm, slack):
    case = Linear((6, 6, 1), classes=2)
    radius = case.splitting_radius(norm)
    run = case.evaluate(threat=f"{norm}:{radius}", attacks="square:queries=2000", verdict_only=True)
    assert not run.robust[case.distances(norm) < slack * radius].any()


def test_squares_first_window_on_32_by_32_has_side_29():
    assert window_size((32, 32, 3), attacks.Square().share(jnp.array(0))) == (29, 29)


def test_the_bump_is_two_piles_of_rectangles():
    bump = _bump(np.arange(7)[:, None], np.arange(7), 7, 7, False)
    weights = 1 / np.arange(1, 5) ** 2
    assert bump[1] == pytest.approx(
        np.array([weights[abs(i - 3) :].sum() for i in range(7)]), rel=1e-3
    )
    assert (bump[3:] < 0).all()


@given(st.integers(0, 2**32 - 1))
def test_the_shortest_move_to_a_plane_agrees_with_a_linear_program(seed):
    generator = np.random.default_rng(seed)
    point, goal, normal = generator.random(8), generator.random(8), generator.normal(size=8)
    gain, eye = normal @ (goal - point), np.eye(8)
    exact = linprog(
        [0] * 8 + [1],
        A_ub=np.c_[np.r_[eye, -eye], -np.ones(16)],
        b_ub=np.zeros(16),
        A_eq=[[*normal, 0]],
        b_eq=[gain],
        bounds=[*zip(-point, 1 - point, strict=True), (0, None)],
    )
    move = np.asarray(shortest(Threat("linf", 1.0), point, normal, gain))
    assert (normal @ move, np.abs(move).max()) == pytest.approx((gain, exact.fun), abs=1e-4)
