import numpy as np
import pytest

import advbench
from tests.helpers import Linear, public_data, trained

CASE = Linear(shape=(6, 6, 3), classes=8, examples=120)
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
NORMALISED = (CASE.x - MEAN) / STD


def reading(x):
    """A linear model that is right on `x`, with the labels of `CASE`."""
    centre = x.mean(axis=0).ravel()
    w = CASE.w / (x.std(axis=0) / CASE.x.std(axis=0)).reshape(-1, 1)
    b = CASE.b + CASE.x.mean(axis=0).ravel() @ CASE.w - centre @ w
    return advbench.from_jax(lambda _, x: x.reshape(len(x), -1) @ w + b)


def evaluate(model, y=CASE.y, **options):
    return advbench.evaluate(
        model, CASE.x, y, threat="linf:0.01", attacks="square:queries=9", **options
    )


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (reading(NORMALISED), CASE.y, "normalisation: with mean 0.485,0.456,0.406 .* 100.0%"),
        (reading(CASE.x * 255), CASE.y, "normalisation: with mean 0 and std 1/255"),
        (CASE.model.normalised(0.1, 0.3), CASE.y, "normalisation: without mean and std"),
        (CASE.model, np.array([0, 2, 1, 5, 3, 4, 7, 6])[CASE.y], "class order: in another order"),
        (CASE.model, (CASE.y + 1) % 8, "class order"),
        (
            advbench.from_function(lambda x: CASE.logits(x[..., ::-1]) - CASE.logits(x) / 2),
            CASE.y,
            "channel order",
        ),
        (advbench.from_function(lambda x: CASE.logits(x.swapaxes(1, 2))), CASE.y, "width swapped"),
        (Linear((6, 6, 3), 8, seed=1).model, CASE.y, "chance is 12.5%.*trained weights"),
    ],
)
def test_a_mistake_stops_the_run_and_is_named(model, y, cause, tmp_path):
    with pytest.raises(advbench.InputError, match=cause):
        evaluate(model, y, check=True, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_the_check_can_be_waived_and_then_leaves_a_note():
    assert "normalisation" in evaluate(reading(NORMALISED), check=False).notes[0]


def test_a_model_that_is_merely_poor_passes():
    y = np.where(np.arange(120) % 2, CASE.y, np.random.default_rng(0).integers(8, size=120))
    assert not evaluate(CASE.model, y).notes


def test_copies_of_a_few_wrong_examples_prove_no_mistake():
    x, y = CASE.x[:6].repeat(10, axis=0), ((CASE.y[:6] + (np.arange(6) > 1)) % 8).repeat(10)
    assert not advbench.evaluate(CASE.model, x, y, threat="linf:0", check=True).notes


def test_the_check_sees_past_the_first_block_of_a_sorted_set(monkeypatch):
    monkeypatch.setattr("advbench.data.inputs._BLOCK_EXAMPLES", 30)
    y = np.where(np.arange(120) < 30, (CASE.y + 1 + np.arange(120) % 7) % 8, CASE.y)
    assert evaluate(CASE.model, y, check=True).clean_accuracy == 0.75


def test_normalising_twice_is_found_well_above_chance():
    model = advbench.from_jax(*trained("cifar10_resnet4b_adv")).normalised(0.5, 0.6)
    with pytest.raises(advbench.InputError, match=r"example\(s\)\. .*without mean and std"):
        advbench.evaluate(model, public_data("cifar10_test", 400), threat="linf:0")


def test_the_command_line_stops_or_prints_an_estimate(command, cnn_folder, digits):
    np.savez("set.npz", x=digits.x[:50], y=(digits.y[:50] + 3) % 10)
    line = f"eval --model {cnn_folder} --data set.npz --threat linf:0.1 --attack fgsm --out run"
    status, _, error = command(line)
    assert (status, error.count("\n")) == (2, 1)
    status, printed, _ = command(line + " --no-check")
    assert status == 0
    assert "deterministic and gives gradients. Expect up to about" in printed
