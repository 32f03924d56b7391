"""Strategies run attacks through the engine, and may look across examples."""

from advbench.strategies.auto import Auto
from advbench.strategies.autoattack import AutoAttack
from advbench.strategies.base import Hunt, Strategy
from advbench.strategies.choosing import choose_methods, parse_method

__all__ = ["Auto", "AutoAttack", "Hunt", "Strategy", "choose_methods", "parse_method"]
