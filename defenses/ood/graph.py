"""A graph network for long-tailed classes (after Udayangani et al. 2025)."""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen
from advbench.defenses.ood.knn import unit
from advbench.errors import require_count
from advbench.metrics.logits import logsumexp

_MOST_EXAMPLES, _HIDDEN = 10_000, 128


class Nodes(NamedTuple):
    """Features are made Gaussian by a signed root, standardised, and scaled to length 1."""

    centre: Any
    scale: Any
    bank: Any = None

    def embedded(self, features: Any) -> Any:
        return unit((_rooted(features) - self.centre) / self.scale)

    def averaged(self, nodes: Any, first: int, k: int) -> Any:
        """Each node with the mean of its k neighbours, which start at the `first` nearest."""
        near: Any
        if isinstance(nodes, np.ndarray):
            parts = np.array_split(nodes, len(nodes) // 512 + 1)
            ranks = range(first + k)
            near = np.vstack(
                [np.argpartition(-one @ self.bank.T, ranks)[:, ranks] for one in parts]
            )
        else:
            near = jax.lax.top_k(jax.lax.stop_gradient(nodes) @ self.bank.T, first + k)[1]
        return (nodes + sum(self.bank[column] for column in near.T[first:]) / k) / 2


@dataclass(frozen=True)
class Graph(Detector):
    """One graph convolution over the k nearest fitted features, then a linear classifier.

    It is trained with every class weighted alike, and scores that classifier's energy. The paper
    makes features Gaussian inside the backbone; here the backbone is left as it is.
    """

    name = "graph"
    title = "Graph"
    by_default = False

    k: int = 7

    def __post_init__(self) -> None:
        require_count("k", self.k)

    def objection(self, data: Fitting) -> str | None:
        few = len(np.unique(data.labels)) < 3
        return "needs three classes. Give more fit_data" if few else data.too_few(self.k + 1)

    def fit(self, data: Fitting) -> tuple[Nodes, Any, Any]:
        from sklearn.exceptions import ConvergenceWarning
        from sklearn.neural_network import MLPClassifier

        features, labels = data.gathered(_MOST_EXAMPLES)
        spread = _rooted(features).std(axis=0)
        nodes = Nodes(_rooted(features).mean(axis=0), spread + 0.1 * (spread.mean() or 1))
        nodes = nodes._replace(bank=nodes.embedded(features))
        chances = 1 / np.bincount(labels)[labels]
        rows = np.random.default_rng(0).choice(
            len(labels), _MOST_EXAMPLES, p=chances / chances.sum()
        )
        network = MLPClassifier((_HIDDEN,), learning_rate_init=0.003, max_iter=15, random_state=0)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            network.fit(nodes.averaged(nodes.bank, 1, self.k)[rows], labels[rows])
        return nodes, network.coefs_, network.intercepts_

    def score(self, fitted: tuple[Nodes, Any, Any], outputs: Seen) -> Any:
        nodes, weights, biases = fitted
        mixed = nodes.averaged(nodes.embedded(outputs.features), 0, self.k)
        return -logsumexp((mixed @ weights[0] + biases[0]).clip(0) @ weights[1] + biases[1])


def _rooted(features: Any) -> Any:
    return features / (features**2 + 1e-12) ** 0.25
