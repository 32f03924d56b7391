"""The energy score (Liu et al. 2020)."""

from typing import Any

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Seen
from advbench.metrics.logits import logsumexp


class Energy(Detector):
    """Scores −log Σ exp z."""

    name = "energy"
    title = "Energy"
    reads_features = False

    def score(self, fitted: None, outputs: Seen) -> Any:
        return -logsumexp(outputs.logits)
