"""Maximum softmax probability (Hendrycks and Gimpel 2017)."""

import numpy as np

from advbench.defenses.ood.base import Batches, Detector, Scorer
from advbench.metrics import log_softmax


class MaxSoftmax(Detector):
    """Scores log(1 − max p).

    That orders examples as −max p does, but keeps apart those whose confidence rounds to 1.
    """

    name = "msp"
    title = "Maximum softmax"

    def fit(self, batches: Batches) -> Scorer:
        return lambda outputs: np.logaddexp.reduce(np.sort(log_softmax(outputs.logits))[:, :-1], 1)
