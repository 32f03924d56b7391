import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import advbench
from advbench import InputError, load_data
from advbench.data import Data
from advbench.data.photo import Framing, read_photo


def test_the_digit_splits_are_balanced_and_share_no_image(digits):
    training = load_data("digits:train")
    assert np.bincount(training.y).tolist() == [400] * 10
    assert np.bincount(digits.first(50).y).tolist() == [5] * 10
    assert not {x.tobytes() for x in training.x} & {x.tobytes() for x in digits.x}


@given(st.lists(st.integers(0, 3), min_size=2, max_size=60), st.integers(0, 99), st.data())
def test_a_subset_keeps_the_shares_of_the_classes(labels, seed, more):
    limit = more.draw(st.integers(1, len(labels) - 1))
    subset = Data(np.arange(len(labels)), np.array(labels)).subset(limit, seed)
    assert np.array_equal(subset.x, subset.rows)
    assert len(set(subset.rows)) == limit
    expected = np.bincount(labels, minlength=4) * limit / len(labels)
    assert np.abs(np.bincount(subset.y, minlength=4) - expected).max() <= 1


@pytest.mark.parametrize("keys", [("images", "labels"), ("x", "y"), ("X", "Y")])
def test_an_npz_file_may_use_either_naming(keys, tmp_path):
    np.savez(tmp_path / "set.npz", **dict(zip(keys, (np.eye(2), [1, 0]), strict=True)))
    x, y = load_data(tmp_path / "set.npz")
    assert (x.tolist(), y.tolist()) == ([[1, 0], [0, 1]], [1, 0])


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (lambda path: np.savez(path, x_train=[1]), "holds x_train"),
        (lambda path: np.savez(path, x=np.array([{}]), y=[0]), "pickled objects"),
        (lambda path: path.write_bytes(b"PK\x03\x04 cut short"), "Cannot read"),
        (lambda path: None, "no data file"),
    ],
)
def test_a_bad_file_is_refused(write, message, tmp_path):
    write(tmp_path / "set.npz")
    with pytest.raises(InputError, match=message):
        load_data(tmp_path / "set.npz")


def test_a_photo_of_the_right_size_keeps_its_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    assert np.array_equal(read_photo(tmp_path / "photo.png", Framing((224, 224), 3, 0.875)), pixels)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16"])
def test_every_colour_mode_gives_the_same_grey(mode, tmp_path):
    grey = (
        Image.new("I;16", (4, 4), 102 * 257)
        if mode == "I;16"
        else Image.new("L", (4, 4), 102).convert(mode)
    )
    grey.save(tmp_path / "photo.tiff")
    assert (read_photo(tmp_path / "photo.tiff", Framing(channels=3)) == 102).all()


def test_a_rotated_photo_is_set_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "photo.jpg", exif=exif)
    assert read_photo(tmp_path / "photo.jpg", Framing()).shape == (8, 4, 3)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_large_npz_file_stays_on_disk(save, order, tmp_path, monkeypatch):
    for module in ("npz", "rows"):
        monkeypatch.setattr(f"advbench.data.{module}.IN_MEMORY_BYTES", 1000)
    x = np.random.default_rng(0).random((200, 3, 2))
    save(tmp_path / "set.npz", x=np.asarray(x, order=order), y=np.arange(200) % 2)
    data = load_data(tmp_path / "set.npz")
    subset = data.subset(90)
    assert isinstance(data.x, np.memmap)
    assert not isinstance(subset.x, np.ndarray)
    assert np.array_equal(subset.x, x[subset.rows])
    assert np.array_equal(subset.first(3).x, x[subset.rows[:3]])


@pytest.mark.parametrize(
    ("missing", "call", "remedy"),
    [
        ("tensorflow_datasets", lambda: load_data("tfds:mnist"), "tensorflow-datasets"),
        ("onnxruntime", lambda: advbench.from_onnx("net.onnx"), "onnxruntime"),
        ("timm", lambda: advbench.load_model("vit_tiny_patch16_224"), "timm"),
    ],
)
def test_a_missing_package_is_named_with_its_command(missing, call, remedy, monkeypatch):
    monkeypatch.setattr("advbench.errors.find_spec", lambda name: name != missing)
    with pytest.raises(InputError, match=f"Run: pip install {remedy}$"):
        call()
