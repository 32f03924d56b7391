"""NumPy archives. Large arrays are unpacked to a temporary file, and read from there."""

import math
import shutil
from pathlib import Path
from tempfile import TemporaryFile
from zipfile import BadZipFile, ZipFile, ZipInfo
from zlib import error as ZlibError

import numpy as np
from numpy.lib import format as npy

from advbench.data.examples import Data
from advbench.data.rows import IN_MEMORY_BYTES
from advbench.errors import InputError

MOST_BYTES = 2**36


def read_npz(path: Path) -> Data:
    try:
        with ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MOST_BYTES:
                raise InputError(f"{path} unpacks to over {MOST_BYTES >> 30} GiB. Split it.")
            entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
            keys = {key.lower(): key for key in entries}
            x, y, names = (
                next((_array(archive, entries[keys[key]]) for key in choices if key in keys), None)
                for choices in (("images", "x"), ("labels", "y"), ("class_names",))
            )
    except InputError:
        raise
    except (BadZipFile, ZlibError, ValueError, OSError, EOFError, RuntimeError) as error:
        raise InputError(
            f"Cannot read {path} ({error}). Save plain arrays with numpy.savez(path, x=x, y=y)."
        ) from None
    if x is None or x.ndim == 0:
        raise InputError(
            f"{path} holds {', '.join(entries) or 'nothing'}. "
            "Name its arrays images and labels, or x and y, with one row per example."
        )
    return Data(x, y, path.name, None if names is None else tuple(map(str, names.ravel())))


def _array(archive: ZipFile, entry: ZipInfo) -> np.ndarray:
    with archive.open(entry) as member:
        first = npy.read_magic(member) == (1, 0)
        header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, fortran, dtype = header(member)
        if dtype.hasobject:
            raise ValueError("it holds pickled objects, which are never loaded")
        if math.prod(shape) * dtype.itemsize > entry.file_size:
            raise ValueError(f"{entry.filename} is cut short")
        if entry.file_size <= IN_MEMORY_BYTES:
            member.seek(0)
            return npy.read_array(member)
        with TemporaryFile() as unpacked:
            shutil.copyfileobj(member, unpacked, 2**20)
            return np.memmap(unpacked, dtype, "r+", shape=shape, order="F" if fortran else "C")
