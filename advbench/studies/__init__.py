"""Whole jobs besides `evaluate`."""
