"""The greatest logit (Hendrycks et al. 2022)."""

from typing import Any

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Seen


class MaxLogit(Detector):
    """Scores −max z."""

    name = "max_logit"
    title = "Max logit"
    reads_features = False

    def score(self, fitted: None, outputs: Seen) -> Any:
        return -outputs.logits.max(axis=1)
