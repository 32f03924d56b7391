"""Passes over data that nobody attacks: the clean set, the fitting set and outliers."""

import io
from collections.abc import Iterator

import numpy as np

from advbench.data import Inputs
from advbench.data.rows import Blobs
from advbench.defenses.ood import Fitting
from advbench.defenses.ood.fitting import Reading
from advbench.engine import Engine, Outputs
from advbench.errors import InputError
from advbench.models import Model
from advbench.strategies.context import Sample


class Stored:
    """Ids and outputs, block by block, kept out of memory."""

    def __init__(self) -> None:
        self._blobs = Blobs()

    def add(self, ids: np.ndarray, outputs: Outputs) -> None:
        file, arrays = io.BytesIO(), outputs._asdict().items()
        np.savez(file, ids=ids, **{key: array for key, array in arrays if array is not None})
        self._blobs.add(file.getvalue())

    def __len__(self) -> int:
        return len(self._blobs)

    def __iter__(self) -> Iterator[tuple[np.ndarray, Outputs]]:
        for number in range(len(self)):
            with np.load(io.BytesIO(self._blobs[number])) as arrays:
                yield arrays["ids"], Outputs(*map(arrays.get, Outputs._fields))

    def labelled(
        self, labels: np.ndarray, model: Model, outliers: Fitting | None = None
    ) -> Fitting:
        reading = Reading(model.members, model.signals)
        return Fitting(
            lambda: ((outputs, labels[ids]) for ids, outputs in self), reading, outliers=outliers
        )


def sample_pass(engine: Engine, inputs: Inputs) -> Sample:
    x = inputs.read(ids := inputs.sample())
    return Sample(ids, x, _finite(engine.first_pass(x, ids), ids, "x"))


def clean_pass(engine: Engine, inputs: Inputs, sample: Sample, features: bool) -> Stored:
    """Reads, and so checks, every example before any attack starts. None is predicted twice."""
    stored = Stored()
    for ids in inputs.blocks():
        known = np.isin(ids, sample.ids)
        parts = [sample.outputs.take(np.isin(sample.ids, ids))]
        if (rest := ids[~known]).size:
            parts.append(_finite(engine.predict(inputs.read(rest), rest), rest, "x"))
        outputs = Outputs.joined(parts).take(np.argsort(np.concatenate([ids[known], rest])))
        stored.add(ids, outputs if features else outputs._replace(features=None))
    return stored


def fitting_pass(engine: Engine, source: Inputs, name: str, others: list[Inputs]) -> Stored:
    """Examples that the set shares with any of `others` are left out of it."""
    taken = {digest for one in others for ids in one.blocks() for digest in _digests(one.read(ids))}
    stored = Stored()
    for ids in source.blocks():
        x = source.read(ids)
        apart = np.array([digest not in taken for digest in _digests(x)])
        if apart.any():
            ids = ids[apart]
            stored.add(ids, _finite(engine.predict(x[apart], ids), ids, name))
    if not len(stored):
        raise InputError(
            f"Every example of {name} is also being scored or held out. Give other examples, or "
            "leave it out."
        )
    return stored


def _finite(outputs: Outputs, ids: np.ndarray, name: str) -> Outputs:
    bad = ~np.isfinite(outputs.logits.max(axis=1))
    if outputs.features is not None:
        bad |= ~np.isfinite(outputs.features).all(axis=1)
    if bad.any():
        raise InputError(
            f"The model returns NaN or infinity for example {ids[bad][0]} of {name}. "
            "Check its weights, and any division, root or logarithm in it."
        )
    return outputs


def _digests(x: np.ndarray) -> Iterator[int]:
    return (hash(row.tobytes()) for row in x)
