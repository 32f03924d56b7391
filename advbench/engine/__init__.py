"""The one loop that runs every attack, and the check that decides what counts."""

from advbench.engine.engine import Engine
from advbench.engine.lane import Found
from advbench.engine.predict import Outputs

__all__ = ["Engine", "Found", "Outputs"]
