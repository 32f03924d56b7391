"""Maximum softmax probability (Hendrycks and Gimpel 2017)."""

from typing import Any

import numpy as np

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Seen
from advbench.metrics.logits import is_top, log_softmax, logsumexp


class MaxSoftmax(Detector):
    """Scores log(1 − max p).

    That orders examples as −max p does, but keeps apart those whose confidence rounds to 1.
    """

    name = "msp"
    title = "Maximum softmax"
    reads_features = False

    def score(self, fitted: None, outputs: Seen) -> Any:
        logs = log_softmax(outputs.logits)
        return logsumexp(logs.__array_namespace__().where(is_top(logs), -np.inf, logs))
