"""Cameras that are read from a URL, and not through the broker."""
