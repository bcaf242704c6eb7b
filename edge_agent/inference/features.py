"""What the models take: the features of a scalar reading, and the channels of a camera frame."""

import struct
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

# They are relative and span time, so one model serves any unit and report rate.
FEATURES = (
    "level",  # 0 in clean air, 1 at the alarm level
    "smoothed",  # the level over 20 s
    "slope",  # level less smoothed
    "trend",  # smoothed less the level over 2 minutes
    "rise",  # smoothed less the level over 15 minutes
    "spread",  # the sensor's usual step between readings in clean air
    "growth",  # how much of the present rise was a steady climb, and not a quick jump to a plateau
    "persistence",  # how long it has stayed high, from 0 to 1 at five minutes
)
# Features are only ever added at the end. A model takes as many as there were when it was fitted, and no fewer than:
FIRST_FEATURES = 6
RUNNING_VALUES = 7
Running: TypeAlias = bytes  # what a reading's features are made from, packed so that a batch is quick to join
pack_running = struct.Struct(f"{RUNNING_VALUES}d").pack
# A radiometric frame fills the first two thermal channels, and any other frame the last two.
CHANNELS = {"rgb": ["red", "green", "blue"], "ir": ["level", "rise", "peak_contrast", "mean_contrast"]}
# The motion model gets a frame in colour, then in grey the two before it, an earlier one and the background.
MOTION_CHANNELS = ["red", "green", "blue", "last", "before_last", "earlier", "background"]
LONGEST_GAP_S = 3.0  # between two frames that it can still compare

_FROM_RUNNING = np.array(
    [
        [1, 0, 1, 0, 0, 0, 0, 0],  # level
        [0, 1, -1, 1, 1, 0, 0, 0],  # fast
        [0, 0, 0, -1, 0, 0, 0, 0],  # medium
        [0, 0, 0, 0, -1, 0, 0, 0],  # slow
        [0, 0, 0, 0, 0, 1, 0, 0],  # usual
        [0, 0, 0, 0, 0, 0, 1, 0],  # growth
        [0, 0, 0, 0, 0, 0, 0, 1],  # persistence
    ],
    float,
)


def features_of(running: Sequence[Running]) -> NDArray[np.float32]:
    """(rows, FEATURES) from the running values that `engine.health.analog` keeps."""
    values = np.frombuffer(b"".join(running)).reshape(-1, RUNNING_VALUES)
    features: NDArray[np.float32] = (values @ _FROM_RUNNING).astype(np.float32)
    return features
