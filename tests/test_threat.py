import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from advbench import InputError
from advbench.keys import example_seeds, key_at
from advbench.threat import Threat

project = jax.jit(lambda threat, x, point: threat.project(x, point))
seeds = st.integers(0, 2**32 - 1)


def draw(seed):
    generator = np.random.default_rng(seed)
    x = generator.uniform(-0.3, 1.3, 6).clip(0, 1).astype(np.float32)
    return x, (x + generator.normal(size=6) * generator.choice([0, 0.1, 1], 6)).astype(np.float32)


@given(seeds, st.sampled_from(["linf", "l2", "l0"]), st.floats(0, 1))
def test_a_projection_is_allowed_and_idempotent(seed, norm, share):
    x, point = draw(seed)
    threat = Threat(norm, float(round(7 * share)) if norm == "l0" else share)
    once = np.asarray(project(threat, x, point))
    assert threat.allows(x[None], once[None])[0]
    assert project(threat, x, once) == pytest.approx(once, abs=1e-6)


@given(seeds)
def test_the_l2_projection_is_the_nearest_point_of_ball_and_box(seed):
    x, point = draw(seed)
    exact = minimize(
        lambda p: ((p - point) ** 2).sum(),
        x.astype(float),
        bounds=[(0, 1)] * 6,
        constraints={"type": "ineq", "fun": lambda p: 0.25 - ((p - x) ** 2).sum()},
        tol=1e-12,
    )
    assert project(Threat("l2", 0.5), x, point) == pytest.approx(exact.x, abs=2e-3)


@given(seeds, st.integers(0, 6))
def test_the_l0_projection_is_as_near_as_brute_force(seed, count):
    x, point = draw(seed)
    masks = (np.isin(range(6), kept) for kept in itertools.combinations(range(6), count))
    nearest = min(np.linalg.norm(np.where(mask, point.clip(0, 1), x) - point) for mask in masks)
    found = project(Threat("l0", float(count)), x, point)
    assert np.linalg.norm(found - point) == pytest.approx(nearest, abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("linf:-0.5", "negative"),
        ("linf:8", "linf:8/255"),
        ("l3:1", "Choose from"),
        ("0.1", "NORM:RADIUS"),
        ("l2:nan", "must be a number"),
        ("l2:1/0", "must be a number"),
        ("l0:2.5", "whole number"),
    ],
)
def test_a_bad_threat_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        Threat.parse(text)


def test_case_and_spaces_do_not_matter():
    assert Threat.parse(" Linf : 8 / 255 ") == Threat("linf", 8 / 255)


def test_draws_are_uniform_and_unrelated_across_examples_rounds_and_steps():
    words = example_seeds(0, np.arange(2))
    keys = [key_at(words[i], r, s) for i, r, s in itertools.product(range(2), repeat=3)]
    draws = np.array([jax.random.uniform(key, (20_000,)) for key in keys])
    assert np.abs(np.sort(draws) - np.linspace(0, 1, 20_000)).max() < 0.015
    assert np.abs(np.corrcoef(draws) - np.eye(8)).max() < 0.03


@given(st.integers(0, 10**6), st.floats(0.01, 4))
def test_the_l1_projection_is_the_nearest_allowed_point(seed, radius):
    from scipy.optimize import brentq

    generator, threat = np.random.default_rng(seed), Threat("l1", np.float32(radius))
    x, point = np.float32([generator.random(12), generator.normal(0.5, 1, 12)])

    def shrunk(cut):
        return (x + np.sign(point - x) * np.maximum(np.abs(point - x) - cut, 0)).clip(0, 1)

    def spare(cut):
        return radius - np.abs(shrunk(cut) - x).sum()

    found = np.asarray(jax.jit(Threat.project)(threat, x, point))
    assert threat.allows(x[None], found[None]).all()
    assert found == pytest.approx(shrunk(brentq(spare, 0, 9) if spare(0) < 0 else 0), abs=1e-3)
