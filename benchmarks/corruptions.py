"""The fifteen corruptions at five severities beside `imagecorruptions`: time, and likeness."""

import argparse
import time

import numpy as np

from advbench import load_data
from advbench.data.corruptions import CORRUPTIONS, SEVERITIES, corrupt
from advbench.data.photo import Framing, read_photo
from benchmarks.common import assets, header, isolated, row, timed


def cifar(count):
    return np.asarray(load_data(assets() / "data" / "cifar10_test.npz").x[:count])


def photos(count):
    """At 224×224, repeated if there are too few."""
    files = load_data(assets() / "data" / "imagenet").x.keys[:count]
    framed = np.stack([read_photo(file, Framing((224, 224), 3, 0.875)) for file in files])
    return np.resize(framed, (count, *framed.shape[1:]))


def our_seconds(source, count, family):
    """For each corruption, compilation included, and the processor time of them all."""
    images, began = source(count), time.process_time()
    seconds = [
        sum(timed(corrupt, images, name, severity, family=family)[1] for severity in SEVERITIES)
        for name in CORRUPTIONS
    ]
    return np.array(seconds), time.process_time() - began


def peer(images, name):
    """`[severities, examples, height, width, channels]`."""
    import imagecorruptions

    return np.array(
        [[imagecorruptions.corrupt(one, level, name) for one in images] for level in SEVERITIES]
    )


def peer_seconds(source, count, subset):
    """The first image, which pays for compilation, counts once. The others are scaled to all."""
    import imagecorruptions  # noqa: F401  (imports are not timed)

    first, rest = np.split(source(subset), [1])
    scale = (count - 1) / len(rest)
    return np.array(
        [timed(peer, first, name)[1] + scale * timed(peer, rest, name)[1] for name in CORRUPTIONS]
    )


def speed(source, count, subset, families):
    """The peer has only ImageNet's constants, so the ratio is taken with those."""
    ours = [isolated(our_seconds, source, count, family) for family in families]
    theirs = isolated(peer_seconds, source, count, subset)
    table = np.column_stack([*(seconds for seconds, _ in ours), theirs])
    titles = " | ".join(f"{family} constants, s" for family in families)
    header(f"{count:,} × 5, {source.__name__} | {titles} | Peer, s | Times faster")
    for name, seconds in zip([*CORRUPTIONS, "all"], [*table, table.sum(axis=0)], strict=True):
        row(name, *(f"{one:.2f}" for one in seconds), f"{seconds[-1] / seconds[-2]:.1f}")
    row("processor time", *(f"{seconds:.2f}" for _, seconds in ours), "", "")


def likeness(count):
    """In levels of 255. Only for a corruption without randomness can the outputs agree."""
    images = photos(count)
    header("Corruption | Mean change, severities 1 to 5 | Peer's | Largest gap | Mean gap")
    for name in CORRUPTIONS:
        ours = np.array([corrupt(images, name, severity) for severity in SEVERITIES], np.int16)
        theirs = peer(images, name).astype(np.int16)
        changes = (np.abs(side - images).mean(axis=(1, 2, 3, 4)) for side in (ours, theirs))
        gap = np.abs(ours - theirs)
        fixed = np.array_equal(ours[-1], corrupt(images, name, SEVERITIES[-1], seed=1))
        gaps = (gap.max(), f"{gap.mean():.2f}") if fixed else ("", "")
        row(name, *(" ".join(f"{one:.1f}" for one in change) for change in changes), *gaps)


PARTS = {
    "cifar": lambda: speed(cifar, 10_000, 200, ["cifar", "imagenet"]),
    "photos": lambda: speed(photos, 200, 8, ["imagenet"]),
    "likeness": lambda: likeness(20),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    for part in [only] if only else PARTS:
        PARTS[part]()
