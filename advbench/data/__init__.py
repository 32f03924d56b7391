"""Data sets: where they come from, and the checks that they pass before use."""

from advbench.data.examples import Data, Inputs, checked_labels
from advbench.data.sources import load_data

__all__ = ["Data", "Inputs", "checked_labels", "load_data"]
