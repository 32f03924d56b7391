"""The disagreement of an ensemble (Lakshminarayanan et al. 2017)."""

from typing import Any

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting
from advbench.metrics.logits import log_softmax


class Disagreement(Detector):
    """Scores the mutual information: the entropy of the mean less the members' mean entropy."""

    name = "disagreement"
    title = "Disagreement"
    optional = True

    def objection(self, data: Fitting) -> str | None:
        return None if data.reading.members > 1 else "needs an ensemble. Give a list of models"

    def score(self, fitted: None, outputs: Any) -> Any:
        mean = log_softmax(outputs.logits)[:, None]
        members = log_softmax(outputs.features.reshape(len(mean), -1, mean.shape[2]))
        return (mean.__array_namespace__().exp(members) * (members - mean)).sum(axis=2).mean(axis=1)
