"""Finds the training pictures that are frames of one fixed camera. They are our only real flames that move."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from PIL import Image

from edge_agent.training.cameras.dataset import DatasetPicture

SAME_SCENE_LEVELS = 9  # the mean difference between two frames
CHANGED_LEVELS = 25  # and the largest, so that copies of one frame are left out
MOST_FRAMES = 8


def find_bursts(pictures: Sequence[DatasetPicture]) -> list[list[DatasetPicture]]:
    """For each picture that has three or more like it: itself, then those, the most alike first."""
    alike = defaultdict(list)
    for picture in pictures:
        alike[picture.source, picture.label].append(picture)
    bursts = []
    for own in alike.values():
        small = np.array([Image.open(p.path).convert("L").resize((48, 36), Image.Resampling.BILINEAR) for p in own])
        thumbnails = small.reshape(len(own), -1).astype(np.int16)
        for picture, thumbnail in zip(own, thumbnails, strict=True):
            differences = np.abs(thumbnails - thumbnail)
            means = np.where(differences.max(1) > CHANGED_LEVELS, differences.mean(1), np.inf)
            others = [own[n] for n in means.argsort(kind="stable")[:MOST_FRAMES] if means[n] < SAME_SCENE_LEVELS]
            if len(others) >= 3:
                bursts.append([picture, *others])
    return bursts
