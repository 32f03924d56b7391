"""Data sets: where they come from, and the checks that they pass before use."""

from advbench.data.examples import Data
from advbench.data.inputs import Inputs
from advbench.data.labels import checked_labels
from advbench.data.sources import as_data, load_data

__all__ = ["Data", "Inputs", "as_data", "checked_labels", "load_data"]
