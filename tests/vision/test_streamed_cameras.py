"""A camera at default settings, whose frames come through H.264 with a key frame every 2 s. Time is simulated."""

import numpy as np
import pytest
from PIL import Image
from support.listening import site_of
from support.rtsp import encode
from vision.feeds import room, shipped

from edge_agent.evaluation.simulation import combustion
from edge_agent.evaluation.simulation.frames import plant_room
from edge_agent.evaluation.simulation.turbulence import colour
from edge_agent.ingest.streams.feed import SUSPECT_PERIOD_S
from edge_agent.ingest.streams.pictures import StreamPictures
from edge_agent.ingest.streams.rtsp import FrameSampler
from edge_agent.vision.camera import Camera

FPS, KEY_FRAME_EVERY = 6, 12
PART = (400, 150, 560, 310)  # what is rendered lies here


def watched(packets):
    """The time and the score of each frame that is looked at."""
    (sensor,) = site_of({"kind": "rgb", "url": "rtsp://127.0.0.1/live"}).sensor
    cam, sampler = Camera(sensor, shipped("rgb")), FrameSampler(StreamPictures("h264", None))
    for number, packet in enumerate(packets):
        if frame := sampler.take(packet, number / FPS, SUSPECT_PERIOD_S if cam.suspect else sensor.period):
            yield number / FPS, cam.score(frame, number / FPS, True)


def filmed(seconds, layer=None, onset=np.inf, coding=""):
    still, pictures = plant_room().resize((640, 360)), []
    noise = np.random.default_rng(0).integers(-3, 4, (720, 640, 1), np.int16)
    for number in range(seconds * FPS):
        image = still.copy()
        if (t := number / FPS - onset) >= 0:
            layer(canvas := np.asarray(still.crop(PART), np.float32).transpose(2, 0, 1).copy(), t)
            image.paste(Image.fromarray(canvas.transpose(1, 2, 0).clip(0, 255).astype(np.uint8)), PART[:2])
        pictures.append(Image.fromarray((image + noise[number : number + 360]).clip(0, 255).astype(np.uint8)))
    return encode(pictures, KEY_FRAME_EVERY, more=coding)


@pytest.mark.parametrize("width", [7, 30])
def test_a_flame_that_starts_just_after_a_key_frame_is_found_within_five_seconds(width):
    flame = combustion.drawn_flame(np.random.default_rng(3), (120, 120), width, 1.8 * width)
    found = [t for t, score in watched(filmed(12, flame, onset=6.1)) if score.p_fire > 0.5]
    assert 6.1 < found[0] <= 11.1


def test_a_thin_plume_is_not_taken_for_noise():
    grey = colour(90, 90, 90)
    plume = combustion.plume(np.random.default_rng(3), (70, 155), 14, grey, thickness=0.8, speed=0.8, start=0, length=4)
    assert next(score for _, score in watched(filmed(20, plume, onset=4.1)) if score.p_fire > 0.5).sees == "smoke"


def test_a_picture_that_changes_only_at_key_frames_as_a_coarse_stream_does_is_no_smoke():
    grey = colour(90, 90, 90)
    plume = combustion.plume(np.random.default_rng(3), (70, 155), 14, grey, thickness=0.8, speed=0.8, start=0, length=4)
    packets = filmed(24, lambda canvas, t: plume(canvas, t // 2 * 2), onset=4, coding="qp=32")
    assert 0 < max(score.p_fire for _, score in watched(packets)) < 0.5


def test_a_flame_is_found_in_a_stream_that_sends_each_picture_for_a_second():
    flame = combustion.drawn_flame(np.random.default_rng(3), (120, 120), 10, 18)
    packets = filmed(12, lambda canvas, t: flame(canvas, t // 1), onset=5.5, coding="qp=28")
    assert any(score.p_fire > 0.5 for _, score in watched(packets))


def test_a_still_scene_with_noise_costs_only_its_key_frames_and_no_model():
    seen = list(watched(filmed(12)))
    assert [t for t, _ in seen] == [0, 2, 4, 6, 8, 10]
    assert all(score.skipped for _, score in seen[2:])


def test_a_frozen_picture_that_the_encoder_codes_in_several_ways_is_a_fault():
    codings = [
        encode([room().resize((640, 360))] * KEY_FRAME_EVERY, KEY_FRAME_EVERY, more=f"qp={qp}") for qp in (24, 25, 27)
    ]
    faults = {t: score.fault for t, score in watched(p for n in range(22) for p in codings[n * 2 // 3 % 3])}
    assert (faults[28], faults[42]) == (None, "frozen")
