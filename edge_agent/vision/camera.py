"""One camera: a payload in, a score out."""

import logging
import math
from dataclasses import replace
from typing import Any

from PIL import Image

from edge_agent.config.sensor import Sensor
from edge_agent.errors import InputError
from edge_agent.inference.bundle import motion_model
from edge_agent.inference.model import Model
from edge_agent.readings import Box, FrameScore, Invalid, Payload, StreamFrame
from edge_agent.vision.arrays import Floats
from edge_agent.vision.faults import PictureFaults
from edge_agent.vision.flicker import Flicker
from edge_agent.vision.frames import RgbFrame, decode_frame
from edge_agent.vision.inputs import NEUTRAL, ModelOutput, ask, box_around, hottest_cells
from edge_agent.vision.motion import FINE_SIZE, SETTLED, MotionWatcher, Sighting, strongest
from edge_agent.vision.scene import Blocks, Scene
from edge_agent.vision.views import CameraView, ThermalViews, are_alike, rgb_view

FORMAT = 1
SUSPECT = 0.2  # from this score on, no frame is skipped until the matter is settled
SETTLED_RUNS = 4  # in a row that say fire
SURE = 0.85  # under this score, the motion model must suspect something too
STEADY_LIGHT = 0.15  # the score of what looks like a flame and does not flicker
AGREES_FROM, AGREES_FOR_S, AGREED = 0.1, 2.0, 0.75
PAST_LEVEL = 0.9  # the least score of a frame past alarm_at: a model may be earlier than that level, never later
# A busy scene changes in every frame. The motion model follows that, so the picture model may rest in between.
RUNS_PER_S, RUNS_AT_ONCE = 0.45, 6
FAR_APART_S = 1.3  # from this gap between frames on, a rest would keep a large flame waiting

log = logging.getLogger(__name__)


class Camera:
    """Scores one camera's frames, in order and from one thread. `model` may be replaced between two frames."""

    def __init__(self, sensor: Sensor, model: Model) -> None:
        self.sensor, self.model = sensor, model
        self.embedding: Floats | None = None  # the head's input for the last frame that the model ran on
        self._thermal = ThermalViews(sensor)
        watches_motion = sensor.kind == "rgb" and sensor.fixed
        self._motion = MotionWatcher(sensor, motion_model(model.providers)) if watches_motion else None
        self._faults, self._flicker = PictureFaults(sensor), Flicker()
        self._scene: Scene | None = None
        self._stored_scene: dict[str, Any] = {}
        self._seen_at: float | None = None
        self._last = FrameScore(0.0)
        # What the picture model last said, and of what.
        self._p_fire = 0.0
        self._box: Box | None = None
        self._scored: tuple[Model, Blocks] | None = None
        self._scored_at = self._flame_seen_at = -math.inf
        self._runs_left: float = RUNS_AT_ONCE
        self._fire_runs = 0

    @property
    def suspect(self) -> bool:
        """True while more frames would help to settle something, or to follow it."""
        # A flame that has just appeared has not flickered yet, and scores as a lamp.
        doubted = self._p_fire >= SUSPECT and not self._flicker.knows_lamp
        return doubted or self._last.p_fire >= SUSPECT or bool(self._motion and self._motion.wants_frames)

    @property
    def box(self) -> Box | None:
        """Where the last frame shows flame or smoke."""
        return self._last.box if self._last.p_fire > 0.5 else None

    def score(self, payload: Payload, now: float, calm: bool) -> FrameScore | Invalid:
        """`calm` says that nothing else in the zone hints at a fire, so that the scene may be learned."""
        model, seconds = self.model, 0.0 if self._seen_at is None else max(now - self._seen_at, 0)
        runs_left = min(self._runs_left + RUNS_PER_S * seconds, RUNS_AT_ONCE)
        resting = runs_left < 1 and seconds < FAR_APART_S and self._may_rest(model, now)
        try:
            if resting and self._motion and not self._motion.is_due(now):
                decode_frame(payload, self.sensor, (1, 1), (8, 8))  # as small as it goes, only to know that it is whole
                return replace(self._last, skipped=True)
            height, width, _ = model.manifest.input.shape
            frame = decode_frame(payload, self.sensor, squeezed_to=(width, height))
            if isinstance(frame, RgbFrame):
                view = rgb_view(frame, self.sensor, model.manifest.input.shape)
            else:
                view = self._thermal.view(frame, model.manifest.input.shape, seconds, calm, self._p_fire >= SUSPECT)
            looked = isinstance(frame, RgbFrame) and self._watch_motion(frame, view, payload, now)
        except InputError as error:
            return Invalid(str(error))
        self._seen_at, self._runs_left = now, runs_left
        fault = self._faults.check(view, now)

        # A temperature is never scenery. And a repeated frame does not show that the world was still.
        scene = self._scene_for(view) if self.sensor.learn_scene and view.peak is None else None
        if scene:
            scene.watch(view.blocks, 0 if self._faults.repeated else seconds, calm)
        if runs := not (resting or self._is_unchanged(model, view, now)):
            self._p_fire, self.embedding, heat = self._run(model, view, scene)
            self._box = _hottest_box(heat) if self._p_fire >= SUSPECT else None
            self._scored, self._scored_at, self._runs_left = (model, view.blocks), now, max(runs_left - 1, 0)
            self._fire_runs = self._fire_runs + 1 if self._p_fire > 0.5 else 0

        seen, peak = self._sighting(view, now, seconds), view.peak
        self._last = FrameScore(
            seen.p_fire,
            peak.celsius if peak else None,
            self._faults.reported(fault, seen.p_fire),
            skipped=not (runs or looked),
            sees=seen.sees,
            box=seen.box,
            alarm_at=peak.region.alarm_at if peak and peak.region else None,
            region=peak.region.name if peak and peak.region else None,
        )
        return self._last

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

    def _watch_motion(self, frame: RgbFrame, view: CameraView, payload: Payload, now: float) -> bool:
        def in_full() -> Image.Image:
            if frame.image.width * frame.image.height == math.prod(frame.shape):
                return frame.image
            larger = decode_frame(payload, self.sensor, FINE_SIZE)
            assert isinstance(larger, RgbFrame)
            return larger.image

        if not self._motion:
            return False
        self._flicker.add(view.pixels, now)
        is_key = isinstance(payload, StreamFrame) and payload.is_key
        return self._motion.watch(view.pixels, view.blocks, in_full, now, is_key)

    def _may_rest(self, model: Model, now: float) -> bool:
        """Only while the motion model is at work, and the picture model is not needed to settle a suspicion."""
        if not (self._motion and self._motion.is_live(now) and self._scored and self._scored[0] is model):
            return False
        p_fire, sees, box = self._motion.sighting
        flame = box is not None and sees == "flame"
        settled = self._fire_runs >= SETTLED_RUNS or (flame and p_fire > SETTLED)
        return settled or (self._p_fire < SUSPECT and not (flame and self._motion.is_due(now)))

    def _is_unchanged(self, model: Model, view: CameraView, now: float) -> bool:
        """Judged against the last frame that was scored, not the one before, so that slow growth adds up."""
        settled = self._p_fire < SUSPECT and 0 <= now - self._scored_at < self.sensor.rescore_after  # not so for NaN
        if self._scored is None or not settled:
            return False
        scored_by, blocks = self._scored
        return scored_by is model and are_alike(view.blocks, blocks)

    def _run(self, model: Model, view: CameraView, scene: Scene | None) -> ModelOutput:
        if scene and (hidden := scene.hidden(view.blocks)).any():
            height, width, _ = view.pixels.shape
            size = math.ceil(height / len(hidden))
            view.pixels[hidden.repeat(size, 0).repeat(size, 1)[:height, :width]] = NEUTRAL[self.sensor.kind]
        answer = ask(model, view.pixels)
        if scene and answer.p_fire >= SUSPECT:
            scene.consider(view.blocks, answer.heat)
        return answer

    def _sighting(self, view: CameraView, now: float, seconds: float) -> Sighting:
        if view.peak:
            p_fire = max(PAST_LEVEL, self._p_fire) if view.peak.past_level else self._p_fire
            return Sighting(p_fire, box=view.peak.box)
        seen = Sighting(self._p_fire, box=self._box)
        if not self._motion:
            return seen
        # Where nothing at all moves, the frame may be a camera's last, so it is taken as it looks.
        box = seen.box if self._motion.is_live(now) else None
        # Over seconds, passers-by make a lamp seem to flicker. A camera at a URL can be asked again at once.
        unsure = seen.p_fire < SURE or (self.sensor.url and seconds >= FAR_APART_S and self._fire_runs == 1)
        if self._flicker.is_lamp(box) or (box and unsure and not self._motion.suspect):
            seen = Sighting(STEADY_LIGHT)
        if not self._motion.suspect:
            return seen
        moving = self._motion.sighting
        if seen.p_fire > 0.5:
            self._flame_seen_at = now
        # The picture model may see a flickering flame in only some frames. Its word holds while the motion agrees.
        if moving.sees == "flame" and moving.p_fire >= AGREES_FROM and now - self._flame_seen_at <= AGREES_FOR_S:
            moving = moving._replace(p_fire=max(moving.p_fire, AGREED))
        return strongest([moving, seen])


def _hottest_box(heat: Floats) -> Box:
    return box_around(hottest_cells(heat), *divmod(int(heat.argmax()), heat.shape[1]))
