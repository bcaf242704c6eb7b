"""A simulated plant around the real daemon."""
