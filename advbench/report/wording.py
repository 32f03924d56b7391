"""How figures are worded, on the page and in the terminal."""

import math

from advbench.store.results import Run

_NORMS = {"linf": "ℓ∞", "l2": "ℓ2", "l0": "ℓ0"}
_MEANINGS = {
    "linf": "change every input value by up to {}",
    "l2": "move an input by a Euclidean distance of up to {}",
    "l0": "set any {} input values freely",
}


def percent(rate: float | None) -> str:
    """Never rounds to 0% or 100%."""
    if rate is None:
        return "–"
    return f"{100 * (rate if rate in (0, 1) else min(max(rate, 0.001), 0.999)):.1f}%"


def interval(ends: tuple[float, float]) -> str:
    return f"{100 * ends[0]:.1f} to {100 * ends[1]:.1f}%"


def number(value: float | None, digits: int = 3) -> str:
    if value is None or math.isinf(value):
        return "–" if value is None else "∞"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e7 else f"{value:.{digits}g}"


def threat_name(threat: str) -> str:
    norm, _, radius = threat.partition(":")
    return f"{_NORMS[norm]} {radius}"


def threat_meaning(threat: str) -> str:
    norm, _, radius = threat.partition(":")
    return _MEANINGS[norm].format(radius)


def class_name(run: Run, index: int) -> str:
    names = run.setup["class_names"] or ()
    return names[index] if index < len(names) else str(index)


def verdict_name(run: Run) -> str:
    """A targeted attack says nothing about other errors, so its figure gets another name."""
    target = run.setup["target"]
    if target is None:
        return "robust accuracy"
    aim = "their targets" if isinstance(target, str) else f"class {class_name(run, target)}"
    return f"correct and not driven to {aim}"


def all_notes(run: Run) -> list[str]:
    return run.notes + [f"{name}: {note}" for name in run for note in run[name].notes]
