import functools
import io
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from advbench import InputError, load_data
from advbench.errors import missing_packages
from tests.helpers import extra

IMAGES = np.random.default_rng(0).integers(256, size=(12, 6, 5, 3), dtype=np.uint8)
LABELS = np.arange(12) % 3


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Defines a set whose source is on a local server, and gives its builder class."""
    tfds = extra("tensorflow_datasets")
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    np.save(tmp_path / "images.npy", IMAGES)
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def define(title, file="images.npy"):
        class Builder(tfds.core.GeneratorBasedBuilder):
            name, VERSION = title, tfds.core.Version("1.0.0")

            def _info(self):
                label = tfds.features.ClassLabel(names=["a", "b", "c"])
                features = {"photo": tfds.features.Image(shape=(6, 5, 3)), "kind": label}
                return tfds.core.DatasetInfo(
                    builder=self, features=tfds.features.FeaturesDict(features)
                )

            def _split_generators(self, manager):
                images = np.load(manager.download(f"http://127.0.0.1:{server.server_port}/{file}"))
                return {
                    "train": self._generate_examples(images[:3]),
                    "test": self._generate_examples(images),
                }

            def _generate_examples(self, images):
                for index, image in enumerate(images):
                    # TFDS needs TensorFlow to encode an array, but not to store a file.
                    Image.fromarray(image).save(file := io.BytesIO(), "PNG")
                    yield index, {"photo": file.getvalue(), "kind": LABELS[index]}

        return Builder

    yield define
    server.shutdown()
    server.server_close()


def assert_whole(data):
    """TFDS shuffles the examples when it prepares them."""
    found = {image.tobytes(): label for image, label in zip(data.x[:], data.y, strict=True)}
    assert found == {image.tobytes(): label for image, label in zip(IMAGES, LABELS, strict=True)}
    assert data.class_names == ("a", "b", "c")


def test_a_set_is_downloaded_and_prepared(publish):
    publish("fresh_set")
    assert_whole(load_data("tfds:fresh_set"))
    assert len(load_data("tfds:fresh_set:1.0.0:train").x) == 3
    with pytest.raises(InputError, match="Did you mean 'train'"):
        load_data("tfds:fresh_set:trian")


@pytest.mark.parametrize("kind", ["array_record", "parquet"])
def test_a_prepared_set_loads_without_its_code(kind, publish, tmp_path):
    publish(f"set_{kind}")().download_and_prepare(file_format=kind)
    folder = tmp_path / "tfds" / f"set_{kind}"
    info = folder / "1.0.0/dataset_info.json"
    info.write_text(info.read_text().replace(f'"set_{kind}"', '"copied"'))
    for shard in folder.glob("1.0.0/set_*"):
        shard.rename(shard.with_name(shard.name.replace(f"set_{kind}", "copied", 1)))
    folder.rename(folder.with_name("copied"))
    assert_whole(load_data("tfds:copied"))


def test_tfrecords_load_with_tensorflow(publish):
    extra("tensorflow")
    publish("old_set")().download_and_prepare(file_format="tfrecord")
    assert_whole(load_data("tfds:old_set"))


def test_tfrecords_without_tensorflow_get_the_remedy(publish, tmp_path):
    if not missing_packages("tensorflow"):
        pytest.skip("TensorFlow is installed")
    publish("renamed_set")().download_and_prepare(file_format="array_record")
    info = tmp_path / "tfds/renamed_set/1.0.0/dataset_info.json"
    info.write_text(info.read_text().replace("array_record", "tfrecord"))
    with pytest.raises(InputError, match=r"TFRecords.*pip install tensorflow$"):
        load_data("tfds:renamed_set")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("lost_set", "Cannot download or read tfds:lost_set"),
        ("cifar_10", "Did you mean 'cifar10'"),
        ("mnist:test[:5]", "limit or first"),
    ],
)
def test_a_failed_download_or_a_wrong_name_gets_one_message(name, message, publish):
    if name == "lost_set":
        publish(name, "absent.npy")
    with pytest.raises(InputError, match=message):
        load_data(f"tfds:{name}")
