"""Examples that are read when they are asked for, so that memory does not grow with the set."""

import mmap
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from tempfile import SpooledTemporaryFile, TemporaryFile
from threading import Lock
from typing import Any, Self

import numpy as np

from advbench.errors import InputError

IN_MEMORY_BYTES = 2**25  # an array up to this size is simply held


@dataclass(frozen=True, eq=False, repr=False)
class Rows:
    """Indexes like an array along its first axis. A subclass turns keys into examples."""

    keys: np.ndarray

    def read(self, keys: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    @property
    def row_shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    def subset(self, rows: np.ndarray) -> Self:
        return replace(self, keys=self.keys[rows])

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: Any) -> np.ndarray:
        if isinstance(index, tuple):
            return np.asarray(self)[index]
        keys = self.keys[index]
        return self.read(keys) if np.ndim(keys) else self.read(self.keys[[index]])[0]

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self):,} examples>"


@dataclass(frozen=True, eq=False, repr=False)
class Picked(Rows):
    """Some rows of an array that is too large to copy."""

    source: Any

    def read(self, keys: np.ndarray) -> np.ndarray:
        return read_rows(self.source, keys)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return self.source.shape[1:]


def pick(x: Any, rows: np.ndarray) -> Any:
    """`x[rows]`, left unread if it is large and not in memory yet."""
    if isinstance(x, Rows):
        return x.subset(rows)
    if isinstance(x, np.memmap) and x[:1].nbytes * len(rows) > IN_MEMORY_BYTES:
        return Picked(rows, x)
    return read_rows(x, rows)


def read_rows(x: Any, rows: np.ndarray) -> np.ndarray:
    if hasattr(x, "detach"):  # A PyTorch tensor, on any device.
        found = x[rows].detach().cpu()
        return (found.float() if found.is_floating_point() else found).numpy()
    if not (isinstance(x, np.memmap) and x.mode != "c" and isinstance(x.base, mmap.mmap)):
        return np.asarray(x[rows])
    # Mapped pages count as this process's memory until they are handed back, and the system maps
    # up to 2 MiB around each row.
    apart = np.flatnonzero(np.diff(rows) != 1) + 1
    parts = []
    for near in np.split(rows, apart[7::8]):
        parts.append(np.asarray(x[near]))
        if hasattr(mmap, "MADV_DONTNEED"):
            x.base.madvise(mmap.MADV_DONTNEED)
    return np.concatenate(parts)


def spooled(examples: Iterable[np.ndarray], name: str) -> np.ndarray:
    """Examples of one shape, as an array that lies in a temporary file."""
    kind, count = None, 0
    with TemporaryFile() as file:
        for example in examples:
            kind = kind or (example.dtype, example.shape)
            if (example.dtype, example.shape) != kind:
                raise InputError(
                    f"Example {count} of {name} is {example.dtype} {example.shape}, but the first "
                    f"is {kind[0]} {kind[1]}. Bring them all to one shape."
                )
            file.write(example.tobytes())
            count += 1
        if kind is None or not file.tell():
            raise InputError(f"{name} is empty. Give a set with examples.")
        return np.memmap(file, kind[0], "r+", shape=(count, *kind[1]))


class Blobs:
    """Byte strings, kept in a temporary file once they are many."""

    def __init__(self, blobs: Iterable[bytes] = ()) -> None:
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES // 8)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self._lock = [0], Lock()
        for blob in blobs:
            self.add(blob)

    def add(self, blob: bytes) -> None:
        self._file.seek(self._ends[-1])
        self._ends.append(self._ends[-1] + self._file.write(blob))

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, index: int) -> bytes:
        with self._lock:
            self._file.seek(self._ends[index])
            return self._file.read(self._ends[index + 1] - self._ends[index])
