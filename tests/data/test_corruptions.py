import colorsys
import io
import itertools

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats

from advbench import load_data
from advbench.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt, published
from advbench.data.corruptions.blur import _scattered
from advbench.data.corruptions.elastic import _affine, _sampled
from advbench.data.corruptions.filters import streaked
from advbench.data.corruptions.textures import plasma
from advbench.data.rows import Rows
from advbench.errors import InputError
from tests.helpers import compilations, save_images

FIXED = {"defocus_blur", "zoom_blur", "brightness", "contrast", "pixelate", "jpeg_compression"}


def pictures(count, height=32, width=32, channels=3):
    """Smooth shapes with some grain, as uint8."""
    noise = np.random.default_rng(height).normal(size=(count, height, width, channels))
    shapes = ndimage.gaussian_filter(noise, (0, 2.5, 2.5, 0.5)) * 2.2 + 0.03 * noise
    return np.uint8(np.clip(0.45 + shapes, 0, 1) * 255)


def flat(value, count=64):
    return np.full((count, 32, 32, 3), value, np.float32)


IMAGES = pictures(40)
OBLONG = pictures(2, 37, 70) / np.float32(255)


def assert_close(found, expected, atol=2e-5):
    np.testing.assert_allclose(found, expected, atol=atol, rtol=0)


def test_gaussian_noise_is_normal_and_independent():
    noise = corrupt(flat(0.5), "gaussian_noise", 3) - 0.5
    assert stats.kstest(noise.ravel(), stats.norm(0, 0.08).cdf).statistic < 0.005
    assert np.abs(np.corrcoef(noise.reshape(64, -1)) - np.eye(64)).max() < 0.09
    assert abs(np.corrcoef(noise.ravel()[1:], noise.ravel()[:-1])[0, 1]) < 0.01


@pytest.mark.parametrize(
    ("family", "severity", "photons", "value"),
    [("imagenet", 5, 3, 0.4), ("imagenet", 1, 60, 1), ("cifar", 2, 250, 0.2), ("cifar", 5, 50, 0)],
)
def test_shot_noise_counts_photons(family, severity, photons, value):
    counts = np.rint(corrupt(flat(value), "shot_noise", severity, family=family) * photons)
    shares = np.bincount(counts.astype(int).ravel(), minlength=photons + 1) / counts.size
    assert_close(shares.cumsum()[:-1], stats.poisson.cdf(range(photons), photons * value), 0.005)


def test_impulse_noise_is_half_salt_and_half_pepper():
    values, counts = np.unique(corrupt(flat(0.5), "impulse_noise", 5), return_counts=True)
    assert values.tolist() == [0, 0.5, 1]
    assert_close(counts / counts.sum(), [0.035, 0.93, 0.035], 0.002)


@pytest.mark.parametrize(
    ("family", "severity", "radius", "sigma"),
    [("cifar", 2, 0.4, 0.5), ("cifar", 5, 1.5, 0.1), ("imagenet", 3, 6, 0.5)],
)
def test_defocus_is_a_smoothed_disc(family, severity, radius, sigma):
    disc = np.array([[i * i + j * j <= radius**2 for i in range(-7, 8)] for j in range(-7, 8)])
    kernel = ndimage.gaussian_filter(disc / disc.sum(), sigma, radius=1)
    expected = ndimage.correlate(OBLONG, kernel[None, :, :, None], mode="mirror")
    assert_close(corrupt(OBLONG, "defocus_blur", severity, family=family), expected)


@pytest.mark.parametrize("reach", [1, 2, 4])
def test_a_pass_of_glass_blur_is_the_published_loop(reach):
    levels = np.random.default_rng(0).random((2, 19, 23))
    expected = np.arange(levels.size).reshape(levels.shape)
    rows, columns = range(19 - reach, reach, -1), range(23 - reach, reach, -1)
    for image, row, column in itertools.product(range(2), rows, columns):
        down, right = divmod(int(levels[image, row, column] * (2 * reach) ** 2), 2 * reach)
        expected[image, row, column] = expected[image, row + down - reach, column + right - reach]
    assert np.array_equal(_scattered(levels, reach), expected)


def test_mild_glass_blur_moves_whole_pixels_from_above_and_from_the_left():
    made = corrupt(IMAGES, "glass_blur", 1)
    moves = itertools.product((0, 1), repeat=2)
    came = np.array([(made == np.roll(IMAGES, move, (1, 2))).all(-1) for move in moves])
    assert came.any(axis=0).all()
    assert_close(came[:, :, 2:, 2:].mean(axis=(1, 2, 3)), 0.25, 0.02)


@pytest.mark.parametrize("shape", [(4, 7), (37, 70), (130, 150)])
def test_a_streak_is_a_weighted_sum_of_shifts(shape):
    planes, angles = pictures(2, *shape).transpose(0, 3, 1, 2) / 255, np.array([20.0, -110.0])
    weights = stats.norm.pdf(range(21), scale=3)
    for found, x, angle in zip(streaked(planes, angles, 10, 3), planes, angles, strict=True):
        line = np.rint(np.arange(21) * np.exp(1j * np.deg2rad(angle)))
        shifts = [ndimage.shift(x, (0, -z.imag, -z.real), order=0, mode="nearest") for z in line]
        assert_close(found, np.average(shifts, axis=0, weights=weights))


def test_motion_blur_draws_a_point_out_within_45_degrees():
    point = flat(0, 200)
    point[:, 16, 16] = 1
    made = corrupt(point, "motion_blur", 5)[..., 0]
    down, right = (16 - np.array([ndimage.center_of_mass(one) for one in made])).T
    assert_close(made.sum(axis=(1, 2)), 1)
    angles = np.degrees(np.arctan2(down, right))
    assert_close(np.quantile(angles, [0, 0.25, 0.5, 0.75, 1]), [-45, -22.5, 0, 22.5, 45], 6)


def test_zoom_blur_is_the_mean_of_scipys_zooms():
    def middle(x, sides):
        top, left = (np.array(x.shape[:2]) - sides) // 2
        return x[top : top + sides[0], left : left + sides[1]]

    x, zooms = OBLONG[0], []
    for factor in 1 + 0.02 * np.arange(11):
        centre = middle(x, np.ceil(np.array([37, 70]) / factor).astype(int))
        larger = ndimage.zoom(centre, (factor, factor, 1), order=1, mode="nearest")
        zooms.append(middle(larger, (37, 70)))
    assert_close(corrupt(OBLONG, "zoom_blur", 3, family="imagenet")[0], np.mean([x, *zooms], 0))


def test_snow_whitens_and_adds_upright_streaks():
    flakes = corrupt(flat(0.2), "snow", 2) - (0.9 * 0.2 + 0.1 * (1.5 * 0.2 + 0.5))
    # Twice the mean of N(0.1, 0.2²) over the part that lies above 0.5.
    expected = 2 * (0.1 * stats.norm.sf(2) + 0.2 * stats.norm.pdf(2))
    assert flakes.mean() == pytest.approx(expected, rel=0.1)
    assert_close(flakes.min(), 0)
    assert_close(flakes, flakes[:, ::-1, ::-1, ::-1])
    assert np.abs(np.diff(flakes, axis=1)).mean() < 0.8 * np.abs(np.diff(flakes, axis=2)).mean()


def test_frost_adds_a_bluish_texture_to_the_dimmed_image():
    layer = corrupt(flat(0), "frost", 5)
    assert_close(corrupt(flat(0.2), "frost", 5), 0.75 * 0.2 + layer)
    red, green, blue = layer.mean(axis=(0, 1, 2)) / 0.45
    assert 0.4 < red < green < blue < 0.75
    assert 0.03 < (layer / 0.45).std(axis=(1, 2)).mean() < 0.15


def test_fog_spans_its_formula():
    made = corrupt(flat(0.6), "fog", 5)
    assert_close(made.min(axis=(1, 2, 3)), 0.6 * 0.6 / (0.6 + 1.5))
    assert_close(made.max(axis=(1, 2, 3)), 0.6)


def test_plasma_is_diamond_square_point_by_point():
    levels, cloud = np.random.default_rng(0).random((1, 8, 8)), np.zeros((8, 8))
    diagonal, straight = [(1, 1), (1, -1), (-1, 1), (-1, -1)], [(0, 1), (0, -1), (1, 0), (-1, 0)]
    for depth, half in enumerate([4, 2, 1]):
        for odd, around in ((2, diagonal), (1, straight)):
            for i, j in itertools.product(range(0, 8, half), repeat=2):
                if i // half % 2 + j // half % 2 == odd:
                    near = [cloud[(i + a * half) % 8, (j + b * half) % 8] for a, b in around]
                    cloud[i, j] = np.mean(near) + (levels[0, i, j] - 0.5) / 1.5 ** (2 * depth)
    assert_close(plasma(levels, 1.5)[0], (cloud - cloud.min()) / np.ptp(cloud))


def test_brightness_adds_to_the_value_in_hsv():
    x = np.concatenate([OBLONG[:1, :9, :9], np.zeros((1, 9, 9, 3)), np.ones((1, 9, 9, 3))])
    hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in x.reshape(-1, 3)]
    expected = [colorsys.hsv_to_rgb(h, s, min(v + 0.3, 1)) for h, s, v in hsv]
    assert_close(corrupt(x, "brightness", 5).reshape(-1, 3), expected)


@pytest.mark.parametrize(("side", "factor"), [(64, 0.5), (65, 0.3)])
def test_contrast_shrinks_each_channel_by_the_family_of_the_size(side, factor):
    x = pictures(2, side, 80) / 255
    mean = x.mean(axis=(1, 2), keepdims=True)
    assert_close(corrupt(x, "contrast", 2), mean + factor * (x - mean))


@pytest.mark.parametrize("mode", ["mirror", "reflect"])
def test_elastic_sampling_is_scipys(mode):
    places = np.random.default_rng(0).uniform(-90, 160, (2, 2, 37, 70)).astype(np.float32)
    planes = OBLONG.transpose(0, 3, 1, 2)
    expected = [
        [ndimage.map_coordinates(plane, at, order=1, mode=mode) for plane in x]
        for x, at in zip(planes, places, strict=True)
    ]
    assert_close(_sampled(planes, places, mode == "reflect"), expected)


def test_moving_all_corners_alike_is_a_shift():
    assert_close(_affine(30, 40, np.tile([2.0, -1.0], (1, 3, 1)))[0], [[1, 0, -2], [0, 1, 1]])


def test_elastic_transform_is_an_affine_map_plus_a_smooth_field():
    ramps = flat(0, 200)
    ramps[..., 0], ramps[..., 1] = np.indices((32, 32)) / 31
    affine, bent = (corrupt(ramps, "elastic_transform", s)[:, 9:-9, 9:-9, :2] * 31 for s in (1, 4))
    assert_close(np.diff(affine, 2, axis=1), 0, 1e-3)
    # The centre lies midway between two corners, each moved by up to 0.08 × 32.
    assert (affine[:, 7, 7] - 16).std() == pytest.approx(2.56 / 6**0.5, rel=0.15)
    field = np.random.default_rng(0).uniform(-3.2, 3.2, (300, 300))
    curvature = np.diff(ndimage.gaussian_filter(field, 1.28, truncate=3), 2).std()
    assert np.diff(bent, 2, axis=1).std() == pytest.approx(curvature, rel=0.1)


def test_pixelate_is_pillows_box_filter():
    x = pictures(1, 37, 70)
    small = Image.fromarray(x[0]).resize((45, 24), Image.Resampling.BOX)
    expected = small.resize((70, 37), Image.Resampling.BOX)
    assert_close(corrupt(x, "pixelate", 5)[0].astype(int), expected, 1)


@pytest.mark.parametrize("shape", [(32, 32, 3), (16, 48, 3), (20, 30, 3), (28, 27, 1), (130, 9, 1)])
def test_jpeg_is_pillows_on_each_image_alone(shape):
    x = pictures(5, *shape)
    for one, found in zip(x, corrupt(x, "jpeg_compression", 4), strict=True):
        Image.fromarray(one.squeeze()).save(file := io.BytesIO(), "JPEG", quality=50)
        assert np.array_equal(found.squeeze(), Image.open(file))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_an_image_depends_on_its_id_and_seed_alone(name):
    many = np.resize(IMAGES, (300, 32, 32, 3))
    before, whole = many.copy(), corrupt(many, name, 4, seed=7)
    ids = np.array([299, 3, 256, 100])
    assert np.array_equal(corrupt(many[ids], name, 4, seed=7, ids=ids), whole[ids])
    assert np.array_equal(many, before)
    assert np.array_equal(whole[0], whole[40]) == (name in FIXED)
    assert np.array_equal(corrupt(IMAGES, name, 4, seed=8), whole[:40]) == (name in FIXED)


def test_severities_draw_apart():
    mild, strong = (corrupt(flat(0.5), "gaussian_noise", s).ravel() for s in (1, 2))
    assert abs(np.corrcoef(mild, strong)[0, 1]) < 0.01


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_floats_give_what_uint8_gives_before_rounding(name):
    x = IMAGES / np.float32(255)
    before, floats, whole = x.copy(), corrupt(x, name, 3), corrupt(IMAGES, name, 3)
    assert (floats.dtype, whole.dtype) == (np.float32, np.uint8)
    assert np.array_equal(x, before)
    assert_close(floats * 255, whole, 0.501)


@pytest.mark.parametrize("shape", [(1, 1, 3), (2, 5, 1), (21, 6, 3)])
def test_any_size_keeps_its_shape_and_range(shape):
    x = np.random.default_rng(0).choice([0, 0.3, 1], (3, *shape))
    x[0] = 0
    for name, family, severity in itertools.product(CORRUPTIONS, ["cifar", "imagenet"], [1, 2, 5]):
        made = corrupt(x, name, severity, family=family)
        assert (made.shape, made.dtype) == (x.shape, np.float32)
        assert 0 <= made.min() <= made.max() <= 1, name
    assert corrupt(x[:0], "fog", 1).shape == (0, *shape)


@pytest.mark.parametrize("name", sorted(set(CORRUPTIONS) - {"elastic_transform"}))
@pytest.mark.parametrize("family", ["cifar", "imagenet"])
def test_distortion_grows_with_severity(name, family):
    # The published constants of these do not rise at every step.
    uneven = ("glass_blur", "motion_blur", "snow", "frost", "fog")
    severities = (1, 5) if name in uneven else SEVERITIES
    made = [corrupt(IMAGES, name, severity, family=family) for severity in severities]
    errors = np.mean((np.float32(made) - IMAGES) ** 2, axis=(1, 2, 3, 4))
    assert (np.diff([0, *errors]) > 0).all()


def test_other_lengths_severities_and_seeds_compile_nothing():
    for name in CORRUPTIONS:
        corrupt(IMAGES, name, 1)
    with compilations() as seen:
        for name in CORRUPTIONS:
            corrupt(IMAGES[:7], name, 5, seed=3)
            corrupt(IMAGES[:9], name, np.int64(3), family="imagenet")
    assert not seen


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "fogg"}, "Did you mean 'fog'"),
        ({"severity": 0}, "1 to 5"),
        ({"severity": 6}, "1 to 5"),
        ({"severity": 2.0}, "1 to 5"),
        ({"family": "mnist"}, "cifar, imagenet"),
        ({"seed": -1}, "seed must"),
        ({"ids": [1, 2]}, "one for each image"),
        ({"ids": np.arange(40) - 1}, "one for each image"),
        ({"images": IMAGES[0]}, "Only images"),
        ({"images": "cifar.npz"}, "Only images"),
        ({"images": IMAGES.transpose(0, 3, 1, 2)}, "Move the channels"),
        ({"images": np.zeros((1, 1, 5000, 1))}, "Shrink them"),
        ({"images": IMAGES.astype(int)}, "hold int64"),
        ({"images": IMAGES.astype(float)}, "Divide pixels by 255"),
        ({"images": np.concatenate([flat(0, 300), flat(np.nan, 1)])}, "fill in NaN"),
    ],
)
def test_bad_input_names_its_remedy(changes, message):
    with pytest.raises(InputError, match=message):
        corrupt(**{"images": IMAGES, "name": "fog", "severity": 1} | changes)


@pytest.fixture
def cifar_c(tmp_path):
    for name, images in (("fog", IMAGES), ("snow", 255 - IMAGES), ("spatter", IMAGES)):
        np.save(tmp_path / f"{name}.npy", images)
    np.save(tmp_path / "labels.npy", np.arange(40, dtype=np.uint8))
    return tmp_path


def test_cifar_c_is_split_by_severity_and_left_on_disk(cifar_c):
    sets = published(cifar_c)
    assert list(sets) == list(itertools.product(["snow", "fog"], SEVERITIES))
    for x, y in (sets["fog", 3], load_data(f"{cifar_c}/spatter.npy:3")):
        assert isinstance(x, Rows)
        assert np.array_equal(x, IMAGES[16:24])
        assert y.tolist() == list(range(16, 24))
        assert np.array_equal(corrupt(x, "contrast", 1), corrupt(IMAGES[16:24], "contrast", 1))
    whole = load_data(cifar_c / "snow.npy")
    assert isinstance(whole.x, np.memmap)
    assert np.array_equal(whole.x, 255 - IMAGES)


def test_imagenet_c_is_read_from_class_folders(tmp_path):
    for severity in (1, 4):
        folder = tmp_path / "fog" / str(severity)
        save_images(folder, IMAGES[severity : severity + 2], ["n01440764", "n01443537"])
    sets = published(tmp_path)
    assert list(sets) == [("fog", 1), ("fog", 4)]
    assert np.array_equal(sets["fog", 4].x, IMAGES[4:6])
    assert sets["fog", 4].y.tolist() == ["n01440764", "n01443537"]


@pytest.mark.parametrize(
    ("damage", "source", "message"),
    [
        (lambda folder: None, "fog.npy:6", "Give 1 to 5"),
        (lambda folder: None, "fogg.npy:1", "Did you mean fog.npy"),
        (lambda folder: (folder / "labels.npy").unlink(), "fog.npy", "no labels.npy"),
        (lambda folder: np.save(folder / "labels.npy", [0, 1]), "fog.npy", "a label for each"),
        (lambda folder: np.save(folder / "fog.npy", np.array([{}])), "fog.npy", "Cannot read"),
        (lambda folder: (folder / "fog.npy").write_bytes(b"\x93NUM"), "fog.npy:2", "Cannot read"),
    ],
)
def test_a_damaged_set_is_refused(cifar_c, damage, source, message):
    damage(cifar_c)
    with pytest.raises(InputError, match=message):
        load_data(f"{cifar_c}/{source}")


def test_a_folder_without_sets_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no corrupted set"):
        published(tmp_path)
    with pytest.raises(InputError, match="is no folder"):
        published(tmp_path / "absent")
