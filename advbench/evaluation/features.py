"""From bounds, budgets and frozen features, given by name or by position, to a threat."""

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from advbench.data import Inputs
from advbench.data.tables import Table, find_column
from advbench.errors import InputError, parse_number
from advbench.limits import Limits
from advbench.other_threats import KINDS, parse_threat
from advbench.threat import Threat, is_relative

_EXTREMES = ("min", "max")


@dataclass(frozen=True)
class Freedom:
    """The arguments of `evaluate` that say how far each feature may move."""

    bounds: Any = (0, 1)
    ranges: Mapping[Any, Any] | None = None
    budgets: Any = None
    frozen: Any = None

    def threat(self, text: str, inputs: Inputs) -> Threat:
        if (
            isinstance(self.bounds, str)
            or not hasattr(self.bounds, "__len__")
            or len(self.bounds) != 2
        ):
            raise InputError(f"bounds must be a pair, the lower first, not {self.bounds!r}.")
        frozen = self._frozen(inputs)
        numbers = all(np.ndim(bound) == 0 and not _is_extreme(bound) for bound in self.bounds)
        if numbers and not self.ranges and self.budgets is None and not frozen.any():
            return parse_threat(text, self.bounds, inputs.shape)
        if (kind := str(text).partition(":")[0].strip().lower()) in KINDS:
            raise InputError(f"The threat {kind} takes two numbers as bounds, and no other limits.")
        lower, upper = self._box(inputs, frozen)
        widths = np.where(frozen, 0, upper - lower)
        # Budgets stand in for the radius, so with them no radius is too wide.
        hull = 1.0 if is_relative(text) else widths.max() if self.budgets is None else 1e17
        parsed = Threat.parse(text, (0, hull or 1e17))
        radius, unit = parsed.radius, widths if is_relative(text) else np.ones(inputs.shape)
        budgets = self._budgets(inputs, widths)
        if parsed.norm == "l0":
            unit = np.fmin(budgets, widths)
        elif self.budgets is not None:
            given, unit, radius = ~np.isnan(budgets), unit * (radius > 0), radius or 1.0
            unit = np.where(given, budgets / radius, unit)
        unit = np.where(frozen, 0, unit)
        lower, upper = np.where(frozen, -np.inf, lower), np.where(frozen, np.inf, upper)
        return Limits(
            parsed.norm, radius, *(part.astype(np.float32) for part in (lower, upper, unit))
        )

    def _frozen(self, inputs: Inputs) -> np.ndarray:
        """Text has no distance, so it is always frozen."""
        frozen, given = np.zeros(inputs.shape, bool), self.frozen
        if isinstance(inputs.source, Table):
            frozen[:] = [column.categories is not None for column in inputs.source.columns]
        if np.asarray(given).dtype == bool:
            frozen |= _each(given, inputs, "frozen") > 0
        elif given is not None:
            for feature in [given] if np.ndim(given) == 0 and not isinstance(given, set) else given:
                frozen[_place(feature, inputs)] = True
        if frozen.all():
            raise InputError("Every feature is frozen or holds text. Leave some numbers free.")
        return frozen

    def _box(self, inputs: Inputs, frozen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        ranges = {_place(feature, inputs): ends for feature, ends in (self.ranges or {}).items()}
        if any(isinstance(ends, str) or np.shape(ends) != (2,) for ends in ranges.values()):
            raise InputError("Give each feature's range as a pair, the lower end first.")
        every = [*self.bounds, *(end for ends in ranges.values() for end in ends)]
        seen = {}
        if any(map(_is_extreme, every)):
            seen = dict(zip(_EXTREMES, inputs.within(-np.inf, np.inf).extremes(), strict=True))

        def values(end: Any) -> np.ndarray:
            return seen[end.lower()].copy() if _is_extreme(end) else _each(end, inputs, "bounds")

        lower, upper = map(values, self.bounds)
        for place, ends in ranges.items():
            lower[place], upper[place] = (values(end)[place] for end in ends)
        wrong = ~frozen & ~((lower > -1e18) & (lower <= upper) & (upper < 1e18))
        if wrong.any():
            feature = int(wrong.argmax())
            raise InputError(
                f"The bounds of the feature {_name(feature, inputs)} are [{lower.flat[feature]:g}, "
                f"{upper.flat[feature]:g}]. Give two finite numbers, the lower first."
            )
        return np.where(frozen, 0, lower), np.where(frozen, 0, upper)

    def _budgets(self, inputs: Inputs, widths: np.ndarray) -> np.ndarray:
        """NaN where none is given."""
        budgets = np.full(inputs.shape, np.nan)
        if isinstance(self.budgets, Mapping):
            for feature, budget in self.budgets.items():
                place, text = _place(feature, inputs), str(budget).strip()
                number = parse_number(f"The budget of {feature}", text.removesuffix("%"))
                budgets[place] = number * widths[place] / 100 if is_relative(text) else number
        elif self.budgets is not None:
            budgets = np.nan_to_num(_each(self.budgets, inputs, "budgets"), nan=-1, posinf=-1)
        if (budgets < 0).any():
            raise InputError(
                f"The budget of the feature {_name(int((budgets < 0).argmax()), inputs)} must be "
                "a finite number, 0 or more."
            )
        return budgets


def describe(threat: Threat, inputs: Inputs, freedom: Freedom) -> dict[str, Any]:
    """The part of a run's setup that tells the threat's limits."""
    names = {"feature_names": inputs.feature_names}
    if not isinstance(threat, Limits):
        return {"bounds": [threat.lower, threat.upper], "limits": None, **names}
    bounded = np.isfinite(threat.lower)

    def listed(values: np.ndarray) -> list[float | None]:
        return [float(str(one)) if np.isfinite(one) else None for one in values.ravel()]

    ends = [*freedom.bounds, *(end for ends in (freedom.ranges or {}).values() for end in ends)]
    return names | {
        "bounds": [float(threat.lower[bounded].min()), float(threat.upper[bounded].max())],
        "limits": {
            "lower": listed(threat.lower),
            "upper": listed(threat.upper),
            "budget": listed(np.minimum(threat.budgets, threat.upper - threat.lower)),
            "from_data": any(map(_is_extreme, ends)),
        },
    }


def _is_extreme(bound: Any) -> bool:
    return isinstance(bound, str) and bound.lower() in _EXTREMES


def _each(values: Any, inputs: Inputs, name: str) -> np.ndarray:
    """One number per feature, from a number or from an array laid out as the examples are."""
    shape = tuple(inputs.source.shape[1:])
    try:
        each = np.broadcast_to(np.asarray(values, float), shape)
    except (ValueError, TypeError):
        raise InputError(
            f"{name} must be a number, or one number per feature, in the shape {shape}."
        ) from None
    return np.array(np.moveaxis(each, 0, -1) if inputs.channels_first else each)


def _place(feature: Any, inputs: Inputs) -> int:
    """A column's name, or its position from 0."""
    names, count = inputs.feature_names, inputs.shape[0]
    if len(inputs.shape) > 1:
        raise InputError("Only a table's features have names and positions. Give a whole array.")
    by_position = isinstance(feature, Integral) or (
        str(feature).isdecimal() and feature not in (names or ())
    )
    if names is not None and not by_position:
        return find_column(names, str(feature))
    if not str(feature).strip().isdecimal() or int(feature) >= count:
        raise InputError(f"There is no feature {feature!r}. Give a position from 0 to {count - 1}.")
    return int(feature)


def _name(feature: int, inputs: Inputs) -> str:
    return repr(inputs.feature_names[feature]) if inputs.feature_names else str(feature)
