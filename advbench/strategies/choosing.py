"""Reads attacks from their names, and refuses those that cannot serve."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from advbench.attacks.base import REGISTRY, Method
from advbench.errors import InputError, listed, parse_number, unknown
from advbench.models import Model
from advbench.threat import NORMS


def parse_method(text: str) -> Method:
    """Reads `pgd` or `pgd:steps=100,step_size=1/255`."""
    return parse_named(text, "attack", REGISTRY)


def parse_named(text: str, kind: str, registry: Mapping[str, Any]) -> Any:
    """An instance of one of these dataclasses, from its name and settings."""
    name, _, rest = (part.strip() for part in text.lower().partition(":"))
    if name not in registry:
        hint = InputError(f"Name one {kind} at a time, not {text!r}.")
        raise hint if "," in name else unknown(kind, name, registry)
    known = [field.name for field in dataclasses.fields(registry[name])]
    settings: dict[str, Any] = {}
    for item in filter(None, map(str.strip, rest.split(","))):
        key, equals, value = (part.strip() for part in item.partition("="))
        key = key.replace("-", "_")
        if not equals or key in settings:
            raise InputError(
                f"Write each setting once, as in pgd:steps=100,restarts=2, not {text!r}."
            )
        if key not in known:
            raise unknown(f"setting of {name}", key, known)
        settings[key] = _value(key, value)
    return registry[name](**settings)


def _value(key: str, text: str) -> Any:
    if text.isalpha():
        return {"true": True, "false": False}.get(text, text)
    number = parse_number(key, text)
    return int(number) if number.is_integer() else number


def choose_methods(
    attacks: str | Method | Iterable[str | Method] | None,
    model: Model,
    norm: str,
    targeted: bool,
    surrogates: bool = False,
) -> dict[str, Method]:
    """The attacks by the names that their results get: `pgd`, then `pgd-2` for a second one."""
    chosen: dict[str, Method] = {}
    seen: Counter[str] = Counter()
    default = "auto" if norm in NORMS else norm
    for given in listed(default if attacks is None else attacks):
        method = parse_method(given) if isinstance(given, str) else given
        if not isinstance(method, Method):
            raise InputError(
                f'Give an attack as a name or an instance, such as "pgd", not {given!r}.'
            )
        name = getattr(method, "name", type(method).__name__.lower())
        if not name.replace("-", "_").isidentifier() or name == "clean":
            raise InputError(f"An attack cannot be named {name!r}. Use letters, digits and dashes.")
        if reason := _objection(type(method), model, norm, targeted, surrogates):
            able = [
                key
                for key, kind in REGISTRY.items()
                if not _objection(kind, model, norm, targeted, surrogates)
            ]
            remedy = (
                f"These apply: {', '.join(able)}."
                if able
                else "No attack applies: give a model with gradients, or another threat."
            )
            raise InputError(f"{name} {reason}. {remedy}")
        seen[name] += 1
        chosen[name if seen[name] == 1 else f"{name}-{seen[name]}"] = method
    if not chosen:
        raise InputError("The list of attacks is empty. Name at least one, or leave it out.")
    if surrogates and not any(name in ("auto", "transfer") for name in seen):
        raise InputError("Only transfer and auto use surrogates. Add one of them to the attacks.")
    return chosen


def _objection(
    kind: type[Method], model: Model, norm: str, targeted: bool, surrogates: bool
) -> str | None:
    if kind.needs not in model.offers:
        return f"needs {kind.needs}, but the model gives only {model.offers[0]}"
    if norm not in kind.norms:
        return f"works under the threat {' or '.join(kind.norms)}, not {norm}"
    if kind.uses_surrogates and not surrogates:
        return "needs surrogate models"
    return "cannot aim at a target class" if targeted and not kind.can_target else None
