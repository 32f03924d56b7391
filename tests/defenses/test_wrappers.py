import io

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import median_filter

import advbench
from advbench.defenses.wrappers import JPEG, BitDepth, Median, Resize
from tests.helpers import Linear, extra

IMAGE = np.random.default_rng(0).integers(256, size=(10, 12, 3), dtype=np.uint8)
CASE = Linear(shape=(6, 6, 1), classes=2, examples=40)


@pytest.mark.parametrize("size", [3, 5])
def test_the_median_is_scipys(size):
    x = IMAGE[:5, :6] / np.float32(255)
    assert np.array_equal(jax.jit(Median(size))(x, None), median_filter(x, (size, size, 1)))


def test_jpeg_is_pillows_and_has_the_gradient_of_the_identity():
    Image.fromarray(IMAGE).save(file := io.BytesIO(), "JPEG", quality=30)
    found, back = jax.vjp(lambda x: JPEG(30)(x, None), IMAGE / np.float32(255))
    assert np.array_equal(np.round(255 * found), Image.open(file))
    assert np.array_equal(back(found)[0], found)


def test_a_resized_image_keeps_its_shape_and_shrinks_by_at_most_the_least():
    keys = jax.random.split(jax.random.key(0), 50)
    areas = jax.vmap(Resize(0.5), (None, 0))(np.ones((40, 40, 1), np.float32), keys).mean(
        axis=(1, 2, 3)
    )
    assert 0.23 < areas.min() < 0.35
    assert 0.85 < areas.max() <= 1


def model_of(kind):
    if kind != "torch":
        return CASE.model if kind == "jax" else advbench.from_function(CASE.logits)
    torch = extra("torch")
    layer = torch.nn.Linear(36, 2)
    layer.load_state_dict({"weight": torch.tensor(CASE.w.T), "bias": torch.tensor(CASE.b)})
    return torch.nn.Sequential(torch.nn.Flatten(), layer)


@pytest.mark.parametrize("kind", ["jax", "torch", "function"])
def test_behind_fewer_bits_the_default_verdict_is_the_exact_one(kind):
    def predicted(x):
        return CASE.logits(np.round(15 * x) / 15).argmax(axis=1)

    y, way = predicted(CASE.x), np.sign(np.diff(CASE.w)).reshape(6, 6, 1)
    exact = predicted(CASE.x + np.float32(0.012) * way * (1 - 2 * y)[:, None, None, None]) == y
    attacks = ["auto"] if kind == "function" else ["auto", "naive"]
    options = {"threat": "linf:0.012", "wrappers": BitDepth(4), "verdict_only": True}
    run = advbench.evaluate(model_of(kind), CASE.x, y, attacks=attacks, **options)
    assert 0 < exact.mean() < 1
    assert np.array_equal(run["auto"].robust, exact)


@pytest.mark.parametrize("kind", ["jax", "torch"])
def test_a_random_wrapper_is_averaged_over_and_repeats_with_its_seed(kind):
    options = {
        "threat": "linf:0.2",
        "wrappers": ["resize:least=0.97", "jpeg:quality=100"],
        "attacks": "bim",
        "check": False,
    }
    first, second = (CASE.evaluate(model_of(kind), verdict_only=True, **options) for _ in range(2))
    assert any("random" in note for note in first.notes)
    assert first.robust_accuracy == 0 < first.clean_accuracy
    assert np.array_equal(first.adversarial, second.adversarial)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrappers": "jpg"}, "Did you mean 'jpeg'"),
        ({"wrappers": "jpeg:quality=101"}, "at most 100"),
        ({"wrappers": ["median", "smooth"]}, "Put it first"),
        ({"wrappers": "median", "bounds": (-1, 1)}, "for images"),
    ],
)
def test_bad_wrappers_are_refused(options, message):
    with pytest.raises(advbench.InputError, match=message):
        CASE.evaluate(threat="linf:0.1", **options)
