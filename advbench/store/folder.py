"""Output folders that overwrite nothing, and arrays that are written block by block."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from advbench.errors import InputError


def require_free(out: str | Path, names: Sequence[str]) -> Path:
    """Refuses a folder in which one of `names` is taken."""
    folder = Path(out).expanduser()
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{out} is a file. Name a folder for the results.")
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(
            f"{out} already holds results ({taken[0]}). Choose another folder, or delete that one."
        )
    return folder


@contextmanager
def staged(out: str | Path, names: Sequence[str]) -> Iterator[Path]:
    """A scratch folder whose `names` move into `out`, in that order, if all goes well."""
    folder = require_free(out, names)
    is_new = not folder.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder)
    except OSError as error:
        raise InputError(
            f"Cannot write to {out} ({error.strerror}). Choose another folder."
        ) from None
    try:
        with scratch as path:
            yield Path(path)
            if any((folder / name).exists() for name in names):
                kept = Path(tempfile.mkdtemp(prefix="results-", dir=folder))
                _move(Path(path), kept, names)
                raise InputError(f"Another run wrote to {out} meanwhile. This one is in {kept}.")
            _move(Path(path), folder, names)
    finally:
        if is_new:
            with suppress(OSError):
                folder.rmdir()  # It goes only if it is empty.


def _move(source: Path, folder: Path, names: Sequence[str]) -> None:
    for name in names:
        if (source / name).exists():
            (source / name).rename(folder / name)


class Points:
    """Collects a float32 array in order: in memory, or in an `.npy` file if there is a path."""

    def __init__(self, shape: tuple[int, ...], path: Path | None, channels_first: bool) -> None:
        self._path, self._channels_first = path, channels_first
        self.array = None if path else np.empty(shape, np.float32)
        if path is not None:
            path.parent.mkdir(exist_ok=True)
            with path.open("wb") as file:
                header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(file, header)

    def add(self, ids: np.ndarray, points: np.ndarray) -> None:
        points = np.moveaxis(points, -1, 1) if self._channels_first else points
        if self.array is not None:
            self.array[ids] = points
        elif self._path is not None:
            with self._path.open("ab") as file:
                points.tofile(file)
