"""The feature extractors of Aguileta et al., Sensors 20(8):2350, 2020, section 4.2."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.signal import lfilter

from edge_agent.combiners.arrays import Floats

INERTIAL_FEATURES = (
    *(f"{statistic}_{axis}" for statistic in ("mean", "std", "max") for axis in "xyz"),
    *("corr_xy", "corr_xz", "corr_yz", "magnitude_mean", "magnitude_std", "magnitude_auc", "magnitude_diff"),
)
GAS_ALPHAS = (0.001, 0.01, 0.1)
GAS_FEATURES = ("change", "relative_change", *(f"{part}_{n}" for part in ("rise", "decay") for n in (1, 2, 3)))
FACIAL_POINTS = 12


def inertial_features(windows: ArrayLike) -> Floats:
    """(..., samples, 3 axes) to (..., 16), as in INERTIAL_FEATURES. An axis that is still correlates with none."""
    signal = np.asarray(windows, float)
    if signal.ndim < 2 or signal.shape[-1] != 3 or signal.shape[-2] < 2:
        raise ValueError(f"windows have the shape (..., 2 or more samples, 3), not {signal.shape}")
    mean, std = signal.mean(axis=-2), signal.std(axis=-2)
    scores = (signal - mean[..., None, :]) / np.where(std > 1e-12 * np.abs(mean), std, np.inf)[..., None, :]
    correlations = (scores[..., [0, 0, 1]] * scores[..., [1, 2, 2]]).mean(axis=-2)
    magnitude = np.linalg.norm(signal, axis=-1)
    overall = [
        magnitude.mean(axis=-1),
        magnitude.std(axis=-1),
        magnitude.sum(axis=-1),
        np.diff(magnitude).mean(axis=-1),
    ]
    return np.concatenate([mean, std, signal.max(axis=-2), correlations, np.stack(overall, axis=-1)], axis=-1)


def gas_features(resistance: ArrayLike) -> Floats:
    """(..., samples) of one exposure to (..., 8), as in GAS_FEATURES: the steady state, and the ema's extremes."""
    signal = np.asarray(resistance, float)
    if signal.ndim < 1 or signal.shape[-1] < 2 or (signal <= 0).any():
        raise ValueError("resistances are above 0 and have the shape (..., 2 or more samples)")
    change, steps = np.ptp(signal, axis=-1), np.diff(signal, prepend=signal[..., :1])
    averages = [lfilter([alpha], [1, alpha - 1], steps) for alpha in GAS_ALPHAS]
    extremes = [ema.max(axis=-1) for ema in averages] + [ema.min(axis=-1) for ema in averages]
    return np.stack([change, change / signal.min(axis=-1), *extremes], axis=-1)


def facial_features(frames: ArrayLike, window: int = 1) -> dict[str, Floats]:
    """(frames, points, xyz) to three views, each of shape (frames − window + 1, window × 6, 3 or 12).

    The paper does not say how it pairs the points. We take them in order: six distances and the depths from the first
    twelve, and three angles from the last nine. With fewer than twelve points the list starts again.
    """
    points = np.asarray(frames, float)
    if points.ndim != 3 or points.shape[1] < 9 or points.shape[2] != 3 or not 1 <= window <= len(points):
        raise ValueError(f"frames have the shape ({window} or more, 9 or more points, 3), not {points.shape}")
    first = points[:, np.arange(FACIAL_POINTS) % points.shape[1]]
    corners = points[:, -9:, 0] + 1j * points[:, -9:, 1]
    views = {
        "distance": np.linalg.norm(first[:, ::2, :2] - first[:, 1::2, :2], axis=2),
        "angle": np.abs(np.angle((corners[:, ::3] - corners[:, 1::3]) * np.conj(corners[:, 2::3] - corners[:, 1::3]))),
        "depth": first[:, :, 2],
    }
    rows = len(points) - window + 1
    return {name: sliding_window_view(view, window, axis=0).reshape(rows, -1) for name, view in views.items()}
