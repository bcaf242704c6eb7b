"""What the models take: the features of a scalar reading, and the channels of a camera frame."""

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
)
RUNNING_VALUES = 5
# A radiometric frame fills the first two thermal channels, and any other frame the last two.
CHANNELS = {"rgb": ["red", "green", "blue"], "ir": ["level", "rise", "peak_contrast", "mean_contrast"]}

_FROM_RUNNING = np.array(
    [
        [1, 0, 1, 0, 0, 0],  # level
        [0, 1, -1, 1, 1, 0],  # fast
        [0, 0, 0, -1, 0, 0],  # medium
        [0, 0, 0, 0, -1, 0],  # slow
        [0, 0, 0, 0, 0, 1],  # usual
    ],
    float,
)


def features_of(running: NDArray[np.float64]) -> NDArray[np.float32]:
    """(rows, FEATURES) from the (rows, RUNNING_VALUES) that `health.signal.Signal` keeps."""
    features: NDArray[np.float32] = (running @ _FROM_RUNNING).astype(np.float32)
    return features
