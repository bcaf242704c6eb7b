"""The features of a scalar reading."""

FEATURES = ("level", "smoothed", "slope", "trend", "rise", "spread")
