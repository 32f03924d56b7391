"""Image classification sets from tensorflow-datasets, named `tfds:NAME` or `tfds:NAME:SPLIT`."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from advbench.data.examples import Data
from advbench.data.photo import Encoded, Framing, Photos
from advbench.data.rows import Blobs
from advbench.errors import (
    InputError,
    first_line,
    missing_packages,
    require_packages,
    some,
    unknown,
)

_DEFAULT_SPLITS = ("test", "validation")
_READ_AT_ONCE = 256


def read_tfds(source: str, label: str | None) -> Data:
    """Downloads and prepares the set if need be. `TFDS_DATA_DIR` says where sets are kept."""
    parts = re.fullmatch(r"tfds:(\w[\w/.=-]*(?::\d[\d.*]*)?)(?::([a-z]\w*))?", source, re.I)
    if not parts:
        raise InputError(
            f"Write a TFDS set as tfds:NAME or tfds:NAME:SPLIT, not {source}. For a part of a "
            "split, use the limit or first option."
        )
    # TFDS imports the second without declaring it.
    require_packages("A tfds: data set", "tensorflow-datasets", "importlib-resources")
    import tensorflow_datasets as tfds

    name, split = parts.groups()
    try:
        builder = _builder(tfds, name)
        image, label = _keys(tfds, builder.info, name, label)
        if not builder.is_prepared():
            # Unlike TFRecord, this format is read without TensorFlow, and on every system.
            builder.download_and_prepare(
                file_format="parquet" if missing_packages("array-record") else "array_record"
            )
        split = _split(list(builder.info.splits), split, name)
        labels: list[int] = []
        files = Blobs(_files(_records(tfds, builder, split, image), image, label, labels))
    except InputError:
        raise
    except Exception as error:  # Each set brings its own code, and its own failures.
        raise _failure(error, name) from None
    name, features = f"tfds:{name}:{split}", builder.info.features
    if len(files) != (expected := builder.info.splits[split].num_examples):
        raise InputError(
            f"{name} should hold {expected:,} examples, but {len(files):,} were read. Delete "
            f"{builder.data_dir} and prepare it again."
        )
    channels = features[image].shape[-1]
    photos = Photos(
        np.arange(len(files)),
        lambda row: Encoded(f"number {row} of {name}", files[row]),
        Framing(channels=channels if channels in (1, 3) else None),
    )
    labelled = label is not None and max(labels) >= 0  # Withheld labels are −1.
    names = tuple(features[label].names) if labelled else None
    return Data(photos, np.array(labels) if labelled else None, name, names)


def _builder(tfds: Any, name: str) -> Any:
    try:
        return tfds.builder(name)
    except tfds.core.registered.DatasetNotFoundError:
        known = tfds.list_builders(with_community_datasets=False)
        raise unknown("TFDS data set", name, known) from None


def _keys(tfds: Any, info: Any, name: str, label: str | None) -> tuple[str, str | None]:
    """The image, and the class label that the set recommends unless `label` names another."""
    features = dict(info.features.items())
    images, labels = (
        [key for key, feature in features.items() if isinstance(feature, kind)]
        for kind in (tfds.features.Image, tfds.features.ClassLabel)
    )
    preferred = [*(info.supervised_keys or ()), "image", "label"]
    images, labels = (
        [key for key in preferred if key in keys] or keys for keys in (images, labels)
    )
    if not images or features[images[0]].np_dtype == np.float32:
        raise InputError(
            f"tfds:{name} holds {some(features)}, but no 8- or 16-bit image. Save what you need "
            "as an .npz or Parquet file."
        )
    if label is not None and not isinstance(features.get(label), tfds.features.ClassLabel):
        raise unknown(
            "class label", label, [k for k, one in features.items() if hasattr(one, "names")]
        )
    return images[0], label or next(iter(labels), None)


def _split(splits: list[str], wanted: str | None, name: str) -> str:
    if wanted is not None and wanted.lower() not in splits:
        raise unknown(f"split of tfds:{name}", wanted, splits)
    for split in (wanted.lower(),) if wanted else _DEFAULT_SPLITS:
        if split in splits:
            return split
    raise InputError(f"tfds:{name} has no test split. Name one, as in tfds:{name}:{splits[0]}.")


def _records(tfds: Any, builder: Any, split: str, image: str) -> Iterator[Any]:
    decoders = {image: tfds.decode.SkipDecoding()}
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        records = builder.as_data_source(split, decoders=decoders)
        for start in range(0, len(records), _READ_AT_ONCE):
            yield from records.__getitems__(list(range(len(records))[start:][:_READ_AT_ONCE]))
        return
    require_packages(f"tfds:{builder.name}, which is stored as TFRecords,", "tensorflow")
    # One shard at a time keeps the order that the other formats have.
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)
    yield from builder.as_dataset(
        split, decoders=decoders, read_config=in_order
    ).as_numpy_iterator()


def _files(
    records: Iterator[Any], image: str, label: str | None, labels: list[int]
) -> Iterator[bytes]:
    for record in records:
        labels.append(-1 if label is None else int(record[label]))
        yield bytes(record[image])


def _failure(error: BaseException, name: str) -> InputError:
    cause: BaseException | None = error
    while cause is not None and not isinstance(cause, ModuleNotFoundError):
        cause = cause.__cause__ or cause.__context__
    if cause is not None:
        return InputError(
            f"Preparing tfds:{name} needs {cause.name}. Run: pip install {cause.name}"
        )
    return InputError(
        f"Cannot download or read tfds:{name} ({first_line(error)}). Check the connection, or "
        "prepare the set elsewhere and name its folder in TFDS_DATA_DIR."
    )
