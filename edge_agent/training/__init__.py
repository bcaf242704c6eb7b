"""Fits models. Needs the `train` extra."""
