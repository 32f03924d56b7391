import json

import numpy as np
import pytest
from PIL import Image

import advbench
from advbench import InputError, load_data
from advbench.data.photo import Framing, read_photo
from tests.helpers import assets, extra, save_images

NOISE = np.random.default_rng(0).integers(256, size=(3, 8, 8, 3), dtype=np.uint8)


def flat(*levels):
    return np.uint8(levels)[:, None, None, None] + np.zeros((8, 8, 3), np.uint8)


def level_reader(classes, scale=255, **options):
    """Predicts the class whose number is the image's grey level, in steps of 1 / `scale`."""

    def logits(x):
        return -np.abs(x.mean(axis=(1, 2, 3))[:, None] * scale - np.arange(classes))

    return advbench.from_function(logits, **options)


def clean(model, data, **options):
    return advbench.evaluate(model, data, threat="linf:0", **options)


def test_numbered_folders_keep_their_numbers(tmp_path):
    data = load_data(save_images(tmp_path, flat(0, 2, 10), [0, 2, 10]))
    assert sorted(data.y) == [0, 2, 10]
    assert clean(level_reader(11), data).clean_accuracy == 1


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (level_reader(3, class_names=["Dog", "sea lion", "Cat"]), {}),
        (level_reader(3), {"classes": ["dog", "sea_lion", "cat"]}),
    ],
)
def test_named_folders_follow_the_order_of_the_model(model, options, tmp_path):
    data = load_data(save_images(tmp_path, flat(1, 2), ["sea_lion", "cat"]))
    assert clean(model, data, **options).clean.table["label"].tolist() == [2, 1]


def test_without_names_folders_count_in_sorted_order_and_empty_ones_too(tmp_path):
    (tmp_path / "b").mkdir()
    data = load_data(save_images(tmp_path, flat(0, 2), ["a", "c"]))
    assert clean(level_reader(3), data).clean_accuracy == 1
    with pytest.raises(InputError, match=r"3 class.*4 outputs.*classes option"):
        clean(level_reader(4), data)


@pytest.mark.parametrize("index", [True, False])
def test_some_imagenet_folders_find_their_places_among_all(index, tmp_path):
    folders = ["n01443537", "n01491361"]  # goldfish and tiger shark
    if index:
        listed = ["n01440764", folders[0], "n01484850", *folders[1:]]
        listed += [f"n09{number:06}" for number in range(996)]
        (tmp_path / "imagenet_class_index.json").write_text(json.dumps(dict(enumerate(listed))))
    else:
        extra("timm")
    data = load_data(save_images(tmp_path, flat(1, 3), folders))
    assert clean(level_reader(1000), data).clean_accuracy == 1
    assert clean(level_reader(2, 100), data).clean_accuracy == 1


@pytest.mark.parametrize("suffix", [".png", ".PPM", ".bmp"])
def test_pixels_are_kept_and_stray_files_are_named(suffix, tmp_path):
    save_images(tmp_path, NOISE, ["a", "a/deeper", "b"], suffix)
    for stray in (".DS_Store", "a/._0000.png", "a/Thumbs.db", "b/GT.csv"):
        (tmp_path / stray).write_text("not an image")
    data = load_data(tmp_path)
    assert np.array_equal(data.x, NOISE)
    assert data.notes[0].endswith(": b/GT.csv.")


def test_grey_and_colour_files_mix(tmp_path):
    save_images(tmp_path, [flat(7)[0, ..., :1], NOISE[0]], "ab")
    assert np.array_equal(load_data(tmp_path).x, [flat(7)[0], NOISE[0]])


def test_images_of_several_sizes_need_a_size(tmp_path):
    data = load_data(save_images(tmp_path, [flat(0)[0], flat(2)[0, :5]], [0, 1]))
    with pytest.raises(InputError, match=r"0001.png is 8×5 pixels.*size option"):
        clean(level_reader(2), data)
    run = clean(level_reader(2), data, size="4x6")
    assert (run.clean_accuracy, run.adversarial.shape) == (1, (2, 4, 6, 3))


def test_a_truncated_image_is_named_before_any_attack(tmp_path):
    broken = save_images(tmp_path, NOISE, [0, 1, 1]) / "1/0002.png"
    broken.write_bytes(broken.read_bytes()[:100])
    with pytest.raises(InputError, match=r"Cannot read the image .*0002.png"):
        clean(level_reader(2), load_data(tmp_path))


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    (tmp_path / "huge.pgm").write_bytes(b"P5 9000 9000 255 ")
    with pytest.raises(InputError, match="over 80,000,000 pixels"):
        load_data(tmp_path).x[0]


@pytest.mark.parametrize(
    ("folders", "message"), [(["train", "val"], "Name one"), ([], "no images")]
)
def test_a_wrong_folder_is_refused(folders, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_data(save_images(tmp_path, NOISE[: len(folders)], folders))


@pytest.mark.parametrize("shape", [(375, 500), (333, 251), (40, 37)])
@pytest.mark.parametrize("mode", ["center", "squash"])
def test_scaling_and_cropping_agree_with_timm(shape, mode, tmp_path):
    transform = extra("timm").data.create_transform(
        64, crop_pct=0.9, crop_mode=mode, interpolation="bicubic", mean=[0] * 3, std=[1] * 3
    )
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1"))
    image.save(tmp_path / "photo.png")
    ours = read_photo(
        tmp_path / "photo.png", Framing((64, 64), 3, 0.9, "bicubic", mode == "squash")
    )
    assert np.abs(transform(image).permute(1, 2, 0).numpy() * 255 - ours).max() < 1.01


def test_gtsrb_as_it_is_distributed():
    data = load_data(assets() / "data" / "gtsrb_raw")
    run = clean(level_reader(43), data, size=32, check=False)
    assert np.bincount(run.clean.table["label"]).tolist() == [20, 20, 20]
    assert "GT-00000.csv" in run.notes[0]
