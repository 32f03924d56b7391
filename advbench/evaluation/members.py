"""Makes one model of a list of them."""

from dataclasses import replace

from advbench.data import Inputs
from advbench.data.inputs import evenly
from advbench.engine import Engine
from advbench.errors import InputError
from advbench.models import Model
from advbench.models.ensemble import Ensemble
from advbench.models.model import Function
from advbench.threat import Threat

_TRIED = 32  # examples that show what each member's outputs are


def joined(models: list[Model], threat: Threat, inputs: Inputs) -> Model:
    """The ensemble reads its inputs, and names its classes, as the first member does."""
    if len(models) == 1:
        return models[0]
    ids = evenly(len(inputs), _TRIED)
    engines = [Engine(model, threat, inputs.shape, len(ids)) for model in models]
    names = next((model.class_names for model in models if model.class_names), None)
    for model, engine in zip(models, engines, strict=True):
        engine.first_pass(inputs.read(ids), ids)
        if engine.outputs == "labels" or engine.draws > 1:
            raise InputError(
                f"{model.name} is random or gives only labels. An ensemble needs the fixed scores "
                "of each member: leave this one out."
            )
        if engine.classes != engines[0].classes or model.class_names not in (None, names):
            raise InputError(
                f"The classes of {model.name} differ from the other members'. An ensemble needs "
                "the same classes in the same order."
            )
    ensemble = Ensemble(tuple(engine.function for engine in engines))
    return replace(
        models[0],
        function=Function(ensemble, ensemble.traceable, "logits"),
        params=tuple(engine.params for engine in engines),
        name=f"ensemble of {', '.join(model.name for model in models)}",
        class_names=names,
        members=len(models),
        notes=tuple(note for model in models for note in model.notes),
    )
