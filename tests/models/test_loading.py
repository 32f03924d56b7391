import numpy as np
import pytest
from safetensors.numpy import save_file

from advbench import InputError, load_model
from tests.helpers import Linear

SOURCE = """
import numpy as np
import advbench

def build():
    params = {"dense": {"w": np.eye(2, dtype="f")}}
    return advbench.from_jax(lambda p, x: x @ p["dense"]["w"], params)

ready = build()
number = 3
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "net.py").write_text(SOURCE)
    return tmp_path / "net.py"


@pytest.mark.parametrize("name", ["build", "ready"])
def test_a_file_gives_a_model_and_weights_replace_its_arrays(file, name):
    save_file({"dense.w": np.full((2, 2), 7, np.float32)}, file.with_name("w.safetensors"))
    model = load_model(f"{file}:{name}", weights=file.with_name("w.safetensors"))
    assert (model.params["dense"]["w"] == 7).all()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"w": np.eye(2)}, "lacks 'dense.w'"),
        ({"dense.w": np.eye(3)}, r"shape \(3, 3\), not \(2, 2\)"),
        ({"dense.w": np.eye(2), "b": np.ones(2)}, "no place for 'b'"),
    ],
)
def test_weights_must_fit_exactly(file, weights, message):
    save_file(weights, file.with_name("w.safetensors"))
    with pytest.raises(InputError, match=message):
        load_model(f"{file}:build", weights=file.with_name("w.safetensors"))


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("/net.py:biuld", {}, "Did you mean 'build'"),
        ("/net.py:number", {}, "not yet a model"),
        ("/other.py:build", {}, "no file"),
        ("/absent", {}, "does not exist"),
        ("", {}, "no readable model.json"),
        ("/net.py:build", {"mean": 0.5}, "both mean and std"),
        ("/net.py:build", {"weights": __file__}, "Cannot read the weights"),
    ],
)
def test_a_bad_model_is_refused(file, suffix, options, message):
    with pytest.raises(InputError, match=message):
        load_model(f"{file.parent}{suffix}", **options)


def test_a_folder_as_version_0_2_wrote_it_loads(tmp_path):
    case = Linear(shape=(5,), classes=3)
    save_file({"fc.kernel": case.w, "fc.bias": case.b}, tmp_path / "weights.safetensors")
    (tmp_path / "model.json").write_text(
        '{"format_version": 1, "network": "linear", "input_shape": [5], "classes": 3, '
        '"class_names": null, "feature_names": null, "training": {"recipe": "plain", "loss": 1}}'
    )
    assert case.evaluate(load_model(tmp_path), threat="linf:0").clean_accuracy == 1
