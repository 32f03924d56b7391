"""Common corruptions (Hendrycks and Dietterich 2019): made here, or read as published."""

from advbench.data.corruptions.apply import corrupt, default_family
from advbench.data.corruptions.catalogue import CORRUPTIONS, FAMILIES, SEVERITIES
from advbench.data.corruptions.sets import published

__all__ = ["CORRUPTIONS", "FAMILIES", "SEVERITIES", "corrupt", "default_family", "published"]
