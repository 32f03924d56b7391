"""Detectors and training recipes."""
