import numpy as np
import pytest

import advbench
from tests.helpers import Linear

CASE = Linear()


def with_value(value):
    x = CASE.x.copy()
    x[5, 0, 0, 0] = value
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": with_value(-1.7)}, "mean and std belong inside the model"),
        ({"x": with_value(-0.01)}, "outside the bounds"),
        ({"x": CASE.x * 255}, "divide by 255"),
        ({"x": with_value(np.nan)}, "Example 5 of x holds NaN"),
        ({"x": CASE.x.round().astype(np.uint8)}, "only 0 and 1"),
        ({"x": CASE.x[:, :3]}, r"failed on inputs of shape \(3, 4, 2\)"),
        ({"x": CASE.x[:0], "y": []}, "at least one"),
        ({"x": [[1], [1, 2]]}, "differ in shape"),
        ({"y": CASE.y[1:]}, "for 24 examples"),
        ({"y": CASE.y + 1}, "classes are 0 to 3"),
        ({"y": CASE.y + 0.5}, "whole numbers"),
        ({"y": np.eye(4)[CASE.y]}, "argmax"),
        ({"y": None}, "missing"),
        ({"target": 4}, "classes are 0 to 3"),
        ({"target": "cat"}, "no names"),
        ({"attacks": "pdg"}, "Did you mean 'pgd'"),
        ({"attacks": "pgd:step=3"}, "Did you mean 'steps'"),
        ({"attacks": "pgd:steps=0"}, "steps must be"),
        ({"attacks": "pgd:step_size=big"}, "step_size must be"),
        ({"attacks": []}, "empty"),
        ({"attacks": "sgd", "threat": "l2:1"}, "not l2. These apply:.*pgd"),
        ({"model": advbench.from_function(CASE.logits)}, "needs gradients.*These apply:.*genetic"),
        ({"model": CASE.logits}, "from_function"),
        ({"model": advbench.from_jax(lambda _, x: x[:, 0, 0] / 0)}, "NaN or infinity"),
        ({"model": advbench.from_jax(lambda _, x: np.asarray(x))}, "cannot trace"),
        ({"bounds": (1, 0)}, "lower first"),
        ({"seed": -1}, "seed must be"),
        ({"fit_data": (CASE.x, CASE.y)}, "also being scored"),
        ({"fit_data": CASE.x}, "pair"),
        ({"outliers": {"noise": CASE.x[:, 1:]}}, "examples of noise have shape"),
        ({"outliers": {"noise": CASE.x}, "verdict_only": True}, "verdict_only"),
    ],
)
def test_bad_input_gets_one_error_and_leaves_nothing(change, message, tmp_path):
    given = {"model": CASE.model, "x": CASE.x, "y": CASE.y, "threat": "linf:0.1", "attacks": "fgsm"}
    with pytest.raises(ValueError, match=message):
        advbench.evaluate(**given | change, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_a_rounding_error_outside_the_box_is_accepted():
    run = advbench.evaluate(CASE.model, with_value(-3e-8), CASE.y, threat="linf:0", attacks="fgsm")
    assert run.adversarial.min() == 0


def test_uint8_is_read_as_pixels_and_the_inputs_stay_untouched():
    pixels = (CASE.x * 255).astype(np.uint8)
    floats = pixels / np.float32(255)
    runs = [
        advbench.evaluate(CASE.model, x, CASE.y, threat="linf:0.1", attacks="pgd")
        for x in (pixels, floats)
    ]
    assert np.array_equal(runs[0].adversarial, runs[1].adversarial)
    assert np.array_equal(floats, pixels / np.float32(255))
