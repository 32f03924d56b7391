"""What a recipe is: a loss, and what it does to a batch first."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import optax
from jax import Array

from advbench.data import Inputs
from advbench.errors import InputError
from advbench.models import Model
from advbench.threat import Threat

RECIPES: dict[str, type["Recipe"]] = {}


class Lesson(NamedTuple):
    """What there is to learn from."""

    model: Model  # the outline of the network
    inputs: Inputs
    labels: np.ndarray
    classes: int
    threat: Threat | None = None
    outliers: Inputs | None = None
    earlier: Model | None = None  # what the recipe's `earlier` trained


class Batch(NamedTuple):
    x: Any
    y: Any
    seeds: Any  # [examples, 2]
    progress: Any  # the share of training that is done
    more: Any = None  # whatever else the loss needs

    @property
    def random(self) -> np.random.Generator:
        return np.random.default_rng(self.seeds[0])


Prepare = Callable[[Any, Batch], Batch]  # from the weights and a clean batch


@dataclass(frozen=True)
class Recipe:
    """A subclass that sets `name` is registered, and its fields are its settings."""

    name: ClassVar[str]
    norms: ClassVar[tuple[str, ...]] = ()  # of the threat that it needs
    needs_outliers: ClassVar[bool] = False
    network: ClassVar[str | None] = None  # if it trains no classifier, but a network of its own

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            RECIPES[cls.name] = cls

    def head(self) -> dict[str, Any] | None:
        """The name and settings of what it adds to the network."""
        return None

    def earlier(self) -> "Recipe | None":
        """What trains the network that it learns from, or builds on."""
        return None

    def memory(self, lesson: Lesson) -> dict[str, Any]:
        """Flax variables for the loss alone. They are not saved with the model."""
        return {}

    def preparation(self, lesson: Lesson) -> Prepare:
        """This runs outside the compiled step."""
        return lambda params, batch: batch

    def loss(self, network: Any, batch: Batch, memory: Any) -> Array:
        return cross_entropy(network(batch.x)[0], batch.y)

    def guard(self, lesson: Lesson) -> Callable[[Any], float] | None:
        """An accuracy, from the weights. If it collapses, training ends at its best weights."""
        return None

    def require(self, threat: Threat | None, outliers: bool) -> None:
        if threat is not None and not self.norms:
            able = ", ".join(name for name, kind in RECIPES.items() if kind.norms)
            raise InputError(
                f"The {self.name} recipe ignores a threat. Choose {able}, or leave it out."
            )
        if self.norms and (threat is None or threat.norm not in self.norms):
            raise InputError(
                f"The {self.name} recipe needs an {' or '.join(self.norms)} threat, such as "
                "linf:8/255."
            )
        if outliers != self.needs_outliers:
            remedy = (
                "ignores outliers. Choose exposure" if outliers else "needs outliers. Give some"
            )
            raise InputError(f"The {self.name} recipe {remedy}.")


class Plain(Recipe):
    """Cross-entropy on the examples as they are."""

    name = "plain"


def cross_entropy(logits: Array, labels: Array) -> Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()
