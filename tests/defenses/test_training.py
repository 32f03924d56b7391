import json

import jax
import numpy as np
import pytest

import advbench

TRAINING = advbench.load_data("digits:train")


def robustness(model, data, threat):
    return advbench.evaluate(model, data, threat=threat, attacks="pgd", verdict_only=True)


def test_the_cnn_learns_the_digits(cnn, digits):
    assert robustness(cnn, digits, "linf:0").clean_accuracy > 0.93


def test_adversarial_training_buys_robustness(digits):
    plain = advbench.train(TRAINING, network="mlp", epochs=4)
    hardened = advbench.train(
        TRAINING, network="mlp", epochs=4, recipe="adversarial", threat="linf:0.1"
    )
    before, after = (
        robustness(one, digits, "linf:0.1").robust_accuracy for one in (plain, hardened)
    )
    assert after > before + 0.3


def test_adversarial_training_at_radius_zero_is_plain_training():
    options = {"network": "mlp", "epochs": 1}
    plain = advbench.train(TRAINING.first(200), **options)
    zero = advbench.train(TRAINING.first(200), recipe="adversarial", threat="linf:0", **options)
    assert jax.tree.all(jax.tree.map(np.array_equal, plain.params, zero.params))


def test_a_resnet_learns_and_its_statistics_are_saved(tmp_path):
    y = np.arange(64) % 2
    x = np.random.default_rng(0).uniform(0, 0.5, (64, 6, 6, 3)) + 0.3 * y[:, None, None, None]
    model = advbench.train(x, y, network="resnet20", epochs=12, batch_size=16, out=tmp_path)
    loaded = advbench.load_model(tmp_path)
    logits = [jax.jit(one.function.raw)(one.params, np.float32(x))[0] for one in (model, loaded)]
    assert np.array_equal(*logits)
    assert (logits[1].argmax(axis=1) == y).mean() > 0.9
    assert json.loads((tmp_path / "model.json").read_text())["training"]["epochs"] == 12


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipe": "adversarial"}, "needs an linf or l2 threat"),
        ({"threat": "linf:0.1"}, "Choose adversarial"),
        ({"network": "lenett"}, "Did you mean 'lenet'"),
        ({"network": "mlp", "learning_rate": 1e30}, "diverged"),
    ],
)
def test_bad_training_is_refused_and_leaves_nothing(options, message, tmp_path):
    with pytest.raises(advbench.InputError, match=message):
        advbench.train(TRAINING.first(200), out=tmp_path / "model", **options)
    assert not list(tmp_path.iterdir())
