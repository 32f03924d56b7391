"""The entropy of the prediction."""

from typing import Any

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Seen
from advbench.metrics.logits import log_softmax


class Entropy(Detector):
    """Scores −Σ p log p, in nats."""

    name = "entropy"
    title = "Entropy"
    reads_features = False

    def score(self, fitted: None, outputs: Seen) -> Any:
        logs = log_softmax(outputs.logits)
        return -(logs.__array_namespace__().exp(logs) * logs).sum(axis=1)
