"""What counts as a break, shown with attacks that follow a script."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest

import advbench
from advbench.attacks import Attack
from tests.helpers import Linear, compilations, linear_apply, linear_model, threshold_model


@dataclass(frozen=True)
class Scripted(Attack):
    """Moves the first feature by `moves[round][example][step]`."""

    moves: tuple
    needs = "scores"

    def rounds(self, problems):
        return len(self.moves)

    def start(self, problem, key):
        return jnp.array(0)

    def ask(self, state, problem):
        return problem.x.at[0].add(jnp.array(self.moves)[problem.round, problem.id, state])[None]

    def tell(self, state, answer, problem, key):
        return state + 1, state + 1 == len(self.moves[0][0])


def evaluate(x, y, model=None, **options):
    x = np.stack([np.float32(x), np.zeros(len(x), np.float32)], axis=1)
    return advbench.evaluate(
        model or threshold_model(0.5), x, y, **{"threat": "linf:0.2"} | options
    )


@pytest.mark.parametrize("verdict_only", [False, True])
def test_restarts_combine_as_the_worst_case_per_example(verdict_only):
    rounds = (((0.2,), (0,), (0,), (0,)), ((0,), (0.2,), (0,), (0,)))
    run = evaluate([0.4] * 4, [0] * 4, attacks=Scripted(rounds), verdict_only=verdict_only)
    assert run.robust.tolist() == [False, False, True, True]


def test_attacks_combine_as_the_worst_case_per_example():
    first, second = Scripted((((0.2,), (0.05,)),)), Scripted((((0.05,), (0.15,)),))
    run = evaluate([0.4] * 2, [0] * 2, attacks=[first, second])
    assert run["scripted"].robust_accuracy == run["scripted-2"].robust_accuracy == 0.5
    assert run.robust_accuracy == 0
    assert run.adversarial[:, 0] == pytest.approx([0.6, 0.55])


def test_a_success_is_kept_when_a_later_step_fails():
    run = evaluate([0.4], [0], attacks=Scripted((((0, 0.05, 0.15, 0.02),),)))
    assert run.adversarial[0, 0] == pytest.approx(0.55)
    assert run.robust_accuracy == 0


def test_verdict_only_stops_at_the_first_break_and_the_default_does_not():
    attack = Scripted((((0, 0.15, 0.2, 0),),))
    quick, full = (
        evaluate([0.4], [0], attacks=attack, verdict_only=only) for only in (True, False)
    )
    assert (quick["scripted"].mean_queries, full["scripted"].mean_queries) == (2, 4)
    assert (quick.adversarial[0, 0], full.adversarial[0, 0]) == pytest.approx((0.55, 0.6))
    assert quick["scripted"].calibration is None


def test_a_point_outside_the_ball_never_counts():
    with pytest.raises(advbench.InputError, match="outside the threat"):
        evaluate([0.2], [0], attacks=Scripted((((0.4,),),)))


def test_float32_rounding_discards_no_success():
    model = threshold_model(0.5 + 7.999 / 255)
    assert evaluate([0.5], [0], model, threat="linf:8/255", attacks="fgsm").robust_accuracy == 0


def test_reaching_another_wrong_class_is_no_targeted_success():
    model = linear_model([[0, 10, 1], [0, 0, 0]], [0, -5, -0.5])
    run = evaluate([0.4], [0], model, attacks=Scripted((((0.11,),),)), target=2)
    assert run["scripted"].table["predicted"].tolist() == [1]
    assert run.success_rate == 0


def test_robust_accuracy_counts_all_examples_and_success_only_the_correct_ones():
    run = evaluate([0.9] * 2 + [0.4] * 4 + [0.1] * 4, [0] * 10, attacks="fgsm")
    assert (run.clean_accuracy, run.robust_accuracy, run.success_rate) == (0.8, 0.4, 0.5)


def test_every_example_misclassified(tmp_path):
    run = evaluate([0.9] * 3, [0] * 3, attacks="pgd", out=tmp_path)
    assert (run.robust_accuracy, run.success_rate, run["pgd"].success_rate) == (0, None, None)


def test_a_nan_gradient_is_no_evidence_of_robustness():
    model = advbench.from_jax(lambda _, x: jnp.stack([9 + 0 * x[:, 0], jnp.sqrt(x).prod(1)], 1))
    run = advbench.evaluate(model, [[0, 0], [0.5, 0.5]], [0, 0], threat="linf:0.1", attacks="bim")
    assert np.isfinite(run.adversarial).all()
    assert (run.robust.tolist(), run.undecided.tolist()) == ([False, True], [True, False])
    assert "undecided" in run["bim"].notes[0]


def test_a_named_attack_says_when_its_gradients_are_zero():
    case = Linear()
    model = advbench.from_jax(
        lambda params, x: linear_apply(params, jnp.round(x * 15) / 15), case.params
    )
    assert "masked" in case.evaluate(model, threat="linf:0.01", attacks="bim")["bim"].notes[0]


def test_padding_is_paid_for_but_never_counted():
    case = Linear(shape=(11,), examples=7)
    with compilations() as compiled:
        run = case.evaluate(threat="linf:0.001", attacks="bim:steps=5", batch_size=4)
    assert len(compiled) == 3  # prediction, refill and step
    assert run["bim"].table["queries"].tolist() == [6] * 7
    assert run.backward_passes == 8 * 6


def test_a_seed_repeats_and_another_differs():
    case = Linear()
    first, again, other = (
        case.evaluate(threat="l2:0.1", attacks="pgd:steps=1", seed=seed).adversarial
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_the_host_path_and_the_compiled_path_agree():
    case, options = Linear(), {"threat": "linf:0.03", "attacks": "genetic:queries=60"}
    on_host = case.evaluate(advbench.from_function(case.logits), **options)
    assert on_host.adversarial == pytest.approx(case.evaluate(**options).adversarial, abs=1e-6)


def test_the_accelerator_layout_gives_the_same_points(monkeypatch):
    case, options = Linear(), {"threat": "linf:0.03", "attacks": "pgd:steps=11"}
    expected = case.evaluate(**options).adversarial
    monkeypatch.setattr("advbench.engine.examine.platform", lambda: "gpu")
    assert case.evaluate(**options).adversarial == pytest.approx(expected, abs=1e-6)


def test_blocks_change_no_result(monkeypatch):
    case, options = Linear(examples=50), {"threat": "linf:0.03", "attacks": ["pgd", "fgsm"]}
    whole = case.evaluate(**options)
    monkeypatch.setattr("advbench.data.inputs._BLOCK_EXAMPLES", 16)
    split = case.evaluate(**options)
    assert split.adversarial == pytest.approx(whole.adversarial, abs=1e-6)
    assert split["pgd"].ood["mahalanobis"].scores == pytest.approx(
        whole["pgd"].ood["mahalanobis"].scores, rel=1e-3
    )


def test_long_searches_take_turns_so_that_few_slots_idle():
    case = Linear(examples=10)
    options = {"threat": "linf:0.001", "attacks": "square:queries=2000"}
    narrow, wide = (case.evaluate(batch_size=size, **options) for size in (4, 16))
    assert narrow.adversarial == pytest.approx(wide.adversarial, abs=1e-6)
    assert narrow.forward_passes < 1.15 * narrow["square"].table["queries"].sum()
