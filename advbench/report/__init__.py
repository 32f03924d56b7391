"""Stored results as one self-contained HTML page. Nothing here calls a model."""

from advbench.report.page import render, write_report

__all__ = ["render", "write_report"]
