"""Adapts a camera model's head to a site's pictures, and to the frames of its recordings."""

import itertools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError
from edge_agent.evaluation.cases import Case
from edge_agent.evaluation.replay import Replay
from edge_agent.inference.bundle import Models
from edge_agent.inference.model import Model, write_revision
from edge_agent.readings import Kind
from edge_agent.training.cameras import head
from edge_agent.training.learners import Confusion, Learner, Progress
from edge_agent.vision.arrays import Floats
from edge_agent.vision.camera import SUSPECT, Camera

FRAMES_PER_RECORDING = 200  # of each camera and label
PROGRESS_EVERY = 200
RECALL_SLACK = 0.02


class LabelledEmbedding(NamedTuple):
    """One frame, as the input of a camera model's head."""

    group: str
    fire: bool
    embedding: Floats


def embeddings_in_folder(folder: Path, sensor: Sensor, model: Model, progress: Progress) -> list[LabelledEmbedding]:
    pictures, done = head.find_pictures(folder), itertools.count()

    def advance() -> None:
        if (number := next(done)) % PROGRESS_EVERY == 0:
            progress(f"[{number + 1}/{len(pictures.paths)}] reading the pictures in {folder}")

    embeddings = head.embed(model, pictures.paths, sensor, advance)
    return list(map(LabelledEmbedding, pictures.groups, pictures.labels.tolist(), embeddings))


def embeddings_in_recording(case: Case, kind: Kind, models: Models) -> list[LabelledEmbedding]:
    """A camera may not have the fire in view, so a frame of a fire is used only if the model at least suspects one."""
    current, rng = head.read_head(_onnx_of(models[kind])), np.random.default_rng(0)
    kept: dict[tuple[str, bool], list[Floats]] = {}
    seen: dict[tuple[str, bool], int] = {}
    latest: dict[str, Floats] = {}

    def on_frame(t: float, sensor: str, camera: Camera) -> None:
        embedding, fire = camera.embedding, case.expect == "fire" and t >= case.not_before_s
        if camera.sensor.model_key != kind or embedding is None or embedding is latest.get(sensor):
            return
        latest[sensor] = embedding
        if fire and current.p_fire(embedding) < SUSPECT:
            return
        # A reservoir, so that weeks of frames are drawn from evenly in fixed memory.
        reservoir, seen[sensor, fire] = kept.setdefault((sensor, fire), []), seen.get((sensor, fire), 0) + 1
        if len(reservoir) < FRAMES_PER_RECORDING:
            reservoir.append(embedding)
        elif (place := rng.integers(seen[sensor, fire])) < FRAMES_PER_RECORDING:
            reservoir[place] = embedding

    for _ in Replay(case.site, models, on_frame=on_frame).run(case.batches):
        pass
    return [LabelledEmbedding(case.name, fire, embedding) for (_, fire), some in kept.items() for embedding in some]


class HeadLearner(Learner):
    """Raises InputError unless each class is in two groups or more, since one must be left out to compare."""

    def __init__(self, kind: Kind, frames: Sequence[LabelledEmbedding], current: Model) -> None:
        super().__init__(kind, current)
        for name, fire in head.LABELS.items():
            if (count := len({frame.group for frame in frames if frame.fire == fire})) < 2:
                raise InputError(
                    f"the {kind} head needs examples of {name} from at least 2 pictures, subfolders or recordings, "
                    f"and has them from {count}: add some to a folder named {name}"
                )
        self._groups = np.array([frame.group for frame in frames])
        self._labels = np.array([frame.fire for frame in frames])
        self._embeddings = np.array([frame.embedding for frame in frames])

    @property
    def groups(self) -> dict[str, float]:
        names, places = np.unique(self._groups, return_inverse=True)
        return dict(zip(names.tolist(), np.bincount(places, self._labels) / np.bincount(places), strict=True))

    def fit(self, folder: Path, version: int, without: Collection[str] = (), performance: float | None = None) -> Model:
        used = ~np.isin(self._groups, list(without))
        refitted = head.refit(_onnx_of(self.current), self._embeddings[used], self._labels[used])
        performance = self.current.manifest.performance if performance is None else performance
        path = folder / f"{self.kind}.onnx"
        return write_revision(path, refitted, self.current, version=version, performance=performance)

    def tally(self, model: Model, groups: Collection[str]) -> Confusion:
        used = np.isin(self._groups, list(groups))
        return Confusion.of(self._labels[used], head.read_head(_onnx_of(model)).p_fire(self._embeddings[used]) > 0.5)

    def objections(self, candidate: Confusion, current: Confusion) -> list[str]:
        if candidate.found < current.found - RECALL_SLACK * current.fires:
            return [f"it finds {candidate.found} of {current.fires} left-out fire pictures instead of {current.found}"]
        if (candidate.balanced_accuracy or 0) < (current.balanced_accuracy or 0) - RECALL_SLACK / 2:
            return [
                f"it takes {candidate.mistaken} of {current.quiet} left-out pictures for fire, not {current.mistaken}"
            ]
        return []


def _onnx_of(model: Model) -> bytes:
    return Path(model.name).read_bytes()
