"""One camera: a payload in, a score out."""

import logging
import math
from dataclasses import replace
from typing import Any

import numpy as np

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError
from edge_agent.inference.model import Model
from edge_agent.readings import FrameScore, Invalid
from edge_agent.vision.arrays import Floats
from edge_agent.vision.faults import PictureFaults
from edge_agent.vision.frames import Frame, RgbFrame, decode_frame
from edge_agent.vision.inputs import NEUTRAL, ModelOutput, ask
from edge_agent.vision.scene import Blocks, Scene
from edge_agent.vision.views import CameraView, ThermalViews, rgb_view

FORMAT = 1
UNCHANGED_WITHIN = 8  # levels of 255, in every block
SUSPECT = 0.2  # from this score on, no frame is skipped
PAST_LEVEL = 0.9  # the least score of a frame past alarm_at: a model may be earlier than that level, never later

log = logging.getLogger(__name__)


class Camera:
    """Scores one camera's frames, in order and from one thread. `model` may be replaced between two frames."""

    def __init__(self, sensor: Sensor, model: Model) -> None:
        self.sensor, self.model = sensor, model
        self.embedding: Floats | None = None  # the head's input for the last frame that the model ran on
        self._thermal = ThermalViews(sensor)
        self._scene: Scene | None = None
        self._stored_scene: dict[str, Any] = {}
        self._faults = PictureFaults(sensor)
        self._seen_at: float | None = None
        self._p_fire = 0.0
        self._scored: tuple[Model, Blocks] | None = None
        self._scored_at = -math.inf

    def score(self, payload: bytes, now: float, calm: bool) -> FrameScore | Invalid:
        """`calm` says that nothing else in the zone hints at a fire, so that the scene may be learned."""
        try:
            return self._score(decode_frame(payload, self.sensor), now, calm)
        except InputError as error:
            return Invalid(str(error))

    def _score(self, frame: Frame, now: float, calm: bool) -> FrameScore:
        model = self.model
        seconds = 0.0 if self._seen_at is None else max(now - self._seen_at, 0)
        if isinstance(frame, RgbFrame):
            view = rgb_view(frame, self.sensor, model.manifest.input.shape)
        else:
            view = self._thermal.view(frame, model.manifest.input.shape, seconds, calm, self._p_fire >= SUSPECT)
        self._seen_at = now
        fault = self._faults.check(view, now)

        # A temperature is never scenery. And a repeated frame does not show that the world was still.
        scene = self._scene_for(view) if self.sensor.learn_scene and view.peak is None else None
        if scene:
            scene.watch(view.blocks, 0 if self._faults.repeated else seconds, calm)
        skipped = self._is_unchanged(model, view, now)
        if not skipped:
            self._p_fire, self.embedding, _ = self._run(model, view, scene)
            self._scored, self._scored_at = (model, view.blocks), now
        peak = view.peak
        p_fire = max(PAST_LEVEL, self._p_fire) if peak and peak.past_level else self._p_fire
        score = FrameScore(p_fire, None, self._faults.reported(fault, p_fire), skipped)
        if peak:
            score = replace(score, peak=peak.celsius, box=peak.box)
        if peak and peak.region:
            score = replace(score, alarm_at=peak.region.alarm_at, region=peak.region.name)
        return score

    def snapshot(self) -> dict[str, Any]:
        """The learned scenery."""
        if self._scene is None:
            return self._stored_scene or {"format": FORMAT, "shape": [], "looks": []}
        return {"format": FORMAT, "shape": list(self._scene.shape), "looks": self._scene.snapshot()}

    def restore(self, snapshot: dict[str, Any]) -> None:
        """Scenery that does not fit this camera is dropped, and learned again."""
        self._scene = self._scored = None
        self._stored_scene = snapshot if snapshot.get("format") == FORMAT else {}

    def _scene_for(self, view: CameraView) -> Scene:
        if self._scene is None or self._scene.shape != view.blocks.shape:
            scene = Scene(view.blocks.shape, self.sensor.learn_after)
            if self._stored_scene.get("shape") == list(scene.shape):
                try:
                    scene.restore(self._stored_scene["looks"])
                except (KeyError, TypeError, ValueError):
                    log.warning("%s: the stored scenery is damaged, so it will be learned again", self.sensor.id)
            self._scene, self._stored_scene = scene, {}
        return self._scene

    def _is_unchanged(self, model: Model, view: CameraView, now: float) -> bool:
        """Judged against the last frame that was scored, not the one before, so that slow growth adds up."""
        settled = self._p_fire < SUSPECT and 0 <= now - self._scored_at < self.sensor.rescore_after  # not so for NaN
        if self._scored is None or not settled:
            return False
        scored_by, blocks = self._scored
        return scored_by is model and bool(np.abs(view.blocks - blocks).max() <= UNCHANGED_WITHIN)

    def _run(self, model: Model, view: CameraView, scene: Scene | None) -> ModelOutput:
        if scene and (hidden := scene.hidden(view.blocks)).any():
            height, width, _ = view.pixels.shape
            size = math.ceil(height / len(hidden))
            view.pixels[hidden.repeat(size, 0).repeat(size, 1)[:height, :width]] = NEUTRAL[self.sensor.kind]
        answer = ask(model, view.pixels)
        if scene and answer.p_fire >= SUSPECT:
            scene.consider(view.blocks, answer.heat)
        return answer
