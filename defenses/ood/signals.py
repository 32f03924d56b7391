"""Scores that a network computes from the input itself."""

from typing import Any

from advbench.defenses.ood.base import Detector
from advbench.defenses.ood.fitting import Fitting, Seen


class Signal(Detector):
    optional = True

    def objection(self, data: Fitting) -> str | None:
        if self.name in data.reading.signals:
            return None
        role = "as the model" if self.name == Rotation.name else "as a watcher"
        return (
            f"needs a network of its own. Train one with the recipe {self.name}, and give it {role}"
        )

    def score(self, fitted: None, outputs: Seen) -> Any:
        return outputs.signals[self.name]


class Rotation(Signal):
    name = "rotation"
    title = "Rotation"


class Autoencoder(Signal):
    name = "autoencoder"
    title = "Autoencoder"


class VAE(Signal):
    name = "vae"
    title = "VAE"


class Flow(Signal):
    name = "flow"
    title = "Flow"
