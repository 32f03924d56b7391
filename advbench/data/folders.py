"""A folder of class folders, or of images without labels."""

import os
from pathlib import Path

import numpy as np

from advbench.data.examples import Data
from advbench.data.photo import Photos
from advbench.errors import InputError, some

_KINDS = "png jpg jpeg jfif ppm pgm pbm pnm webp bmp tif tiff gif avif"
SUFFIXES = tuple(f".{kind}" for kind in _KINDS.split())
_SPLITS = {"train", "training", "test", "testing", "val", "valid", "validation"}
_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "__pycache__"}


def read_folder(root: Path) -> Data:
    """Labels are the folders' names, or their numbers if all are numbers."""
    try:
        entries = _entries(root)
        folders = [entry for entry in entries if entry.is_dir()]
        if folders and {folder.name.lower() for folder in folders} <= _SPLITS:
            raise InputError(
                f"{root} holds the splits {some(folder.name for folder in folders)}. Name one, as "
                f"in {folders[0].path}."
            )
        others: list[str] = []
        classes = {folder.name: _images(_entries(folder.path), others) for folder in folders}
        loose = _images([entry for entry in entries if not entry.is_dir()], others)
    except (OSError, RecursionError) as error:
        raise InputError(f"Cannot list {root} ({error}). Give a readable folder.") from None
    paths, y, names = [path for images in classes.values() for path in images], None, None
    if paths:
        others += loose
        if all(name.isdecimal() for name, images in classes.items() if images):
            labels = np.array([int(name) if images else 0 for name, images in classes.items()])
        else:
            labels, names = np.array(list(classes)), tuple(classes)
        y = labels.repeat([len(images) for images in classes.values()])
    elif not (paths := loose):
        raise InputError(
            f"{root} holds no images. Give a folder with one folder of PNG, JPEG, PPM or WebP "
            "files for each class."
        )
    skipped = some(os.path.relpath(path, root) for path in others)
    note = f"Left out of {root.name}, as not being images in a class folder: {skipped}."
    photos = Photos(np.array(paths, object), str)
    return Data(photos, y, root.resolve().name, names, notes=(note,) if others else ())


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        shown = (one for one in listing if one.name[0] != "." and one.name.lower() not in _CLUTTER)
        return sorted(shown, key=lambda entry: entry.name)


def _images(entries: list[os.DirEntry[str]], others: list[str]) -> list[str]:
    """The images among these and below them. A link to a folder could loop, and is left out."""
    images = []
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            images += _images(_entries(entry.path), others)
        else:
            (images if entry.name.lower().endswith(SUFFIXES) else others).append(entry.path)
    return images
