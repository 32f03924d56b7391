"""`auto`, the default verdict. docs/auto.md explains the method."""

from advbench.strategies.auto.policy import Auto

__all__ = ["Auto"]
