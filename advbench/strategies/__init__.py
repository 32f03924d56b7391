"""Strategies run attacks through the engine, and may look across examples."""

from advbench.strategies.auto import Auto
from advbench.strategies.autoattack import AutoAttack
from advbench.strategies.base import Hunt, Strategy
from advbench.strategies.choosing import choose_methods, parse_method
from advbench.strategies.curve import Curve
from advbench.strategies.naive import Naive
from advbench.strategies.patch import Patch
from advbench.strategies.transfer import Transfer

__all__ = [
    "Auto",
    "AutoAttack",
    "Curve",
    "Hunt",
    "Naive",
    "Patch",
    "Strategy",
    "Transfer",
    "choose_methods",
    "parse_method",
]
