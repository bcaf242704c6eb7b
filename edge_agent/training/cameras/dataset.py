"""The public pictures, as their index files list them, and the examples made from them."""

import csv
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.errors import InputError

FOLDS = 5
MAYBE_FIRE, FIRE = 1, 2

Box = tuple[float, float, float, float]  # left, top, right and bottom, as fractions of the picture


class Example(NamedTuple):
    pixels: NDArray[np.uint8]  # a model's input
    cells: NDArray[np.uint8]  # FIRE, MAYBE_FIRE or 0 for each cell of the heat map; all 0 for a picture without fire


@dataclass(frozen=True)
class DatasetPicture:
    path: Path
    label: str
    source: str
    group: str
    boxes: list[Box]
    trainable: bool

    @property
    def fire(self) -> bool:
        return self.label == "fire"

    @property
    def fold(self) -> int:
        """Frames of one video share a group, and so a fold."""
        return zlib.crc32(self.group.encode()) % FOLDS

    @property
    def left_out(self) -> bool:
        """Kept from fitting, to set the threshold and to measure. HIT-UAV's groups are few, so it gives two folds."""
        return self.trainable and self.fold < (2 if self.source == "hit-uav" else 1)

    @property
    def fitted_on(self) -> bool:
        return self.trainable and not self.left_out


def read_index(folder: Path) -> list[DatasetPicture]:
    """The pictures in `folder`/index.csv. Without a `split` column, only HIT-UAV's licence allows training."""
    try:
        with (folder / "index.csv").open(newline="", encoding="utf-8-sig") as file:
            rows = list(csv.DictReader(file))
    except OSError as error:
        raise InputError(f"{error.filename}: {error.strerror}") from None
    pictures = []
    for row in rows:
        source = row.get("source") or Path(row["path"]).parts[0]
        trainable = row["split"] == "train" if "split" in row else source == "hit-uav"
        boxes = [_corners(*map(float, box.split())) for box in row["fire_boxes"].split(";") if box]
        pictures.append(DatasetPicture(folder / row["path"], row["label"], source, row["group"], boxes, trainable))
    return pictures


def _corners(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2
