import io

import numpy as np
import pytest
from PIL import Image, ImageDraw
from vision.feeds import camera, filmed, room, sensor

from edge_agent.evaluation.simulation import combustion, nuisances
from edge_agent.evaluation.simulation.frames import plant_room
from edge_agent.evaluation.simulation.turbulence import colour
from edge_agent.vision.frames import BOX_COLOUR, preview

SIZE = (640, 480)
PART = (400, 150, 560, 310)  # what is rendered lies here
SIDE = 160


def not_yet(*values):
    """A case that the shipped model gets wrong, as its card says."""
    return pytest.param(*values, marks=pytest.mark.xfail(strict=True))


def rng(seed=3):
    return np.random.default_rng(seed)


def flame(width=7):
    return combustion.drawn_flame(rng(), (120, 120), width, 1.8 * width)


def smoke(level, start=0):
    tone = colour(level, level, level)
    return combustion.plume(rng(), (70, 155), 36, tone, thickness=1.2, speed=0.8, start=start, length=4)


def scores(layer, seconds, fps=2.5, start=0, grey=False, **keys):
    """A quiet room until time 0, which is when `layer` appears. The camera starts at `start`."""
    cam, still = camera("rgb", **keys), plant_room().resize(SIZE)
    for number, t in enumerate(np.arange(start, seconds, 1 / fps)):
        image, canvas = still.copy(), np.asarray(still.crop(PART), np.float32).transpose(2, 0, 1).copy()
        if t >= 0:
            layer(canvas, float(t))
        image.paste(Image.fromarray(canvas.transpose(1, 2, 0).clip(0, 255).astype(np.uint8)), PART[:2])
        yield cam.score(filmed(image.convert("L").convert("RGB") if grey else image, number), float(t), True)


def first_fire(*arguments, **keys):
    return next((score for score in scores(*arguments, **keys) if score.p_fire > 0.5), None)


def holds(box, x, y):
    return box[0] <= x / SIZE[0] <= box[2] and box[1] <= y / SIZE[1] <= box[3] and box[2] - box[0] < 0.35


@pytest.mark.parametrize(("grey", "seconds"), [(False, 4), (True, 4)])
def test_a_flame_of_one_percent_of_the_width_is_found_and_boxed_by_day_and_by_night(grey, seconds):
    score = first_fire(flame(), seconds, fps=5, start=-2, grey=grey)
    assert score.sees == "flame"
    assert holds(score.box, 520, 265)


@pytest.mark.parametrize(("level", "grey"), [(30, False), (240, False), (30, True), not_yet(240, True)])
def test_dark_and_light_smoke_are_found_and_boxed(level, grey):
    score = first_fire(smoke(level), 15, start=-2, grey=grey)
    assert score.sees == "smoke"
    assert holds(score.box, 470, 250)


@pytest.mark.parametrize("fps", [0.5, 1, 10])
def test_flame_and_smoke_that_are_there_from_the_first_frame_are_found_at_any_rate(fps):
    assert first_fire(flame(12), 20, fps).sees == "flame"
    assert first_fire(smoke(30, start=-60), 25, fps).sees == "smoke"


def test_a_flame_under_its_smoke_is_called_a_flame():
    layers = smoke(30, start=-60), combustion.drawn_flame(rng(), (70, 155), 20, 36)
    assert list(scores(lambda canvas, t: [layer(canvas, t) for layer in layers], 12))[-1].sees == "flame"


def test_a_mask_or_a_key_hides_smoke():
    assert not first_fire(smoke(30), 10, start=-1, mask=[0.6, 0.3, 0.9, 0.66])
    assert not first_fire(smoke(30), 10, start=-1, detect_smoke=False)


def test_the_evidence_fades_when_the_flame_is_out():
    burning = flame(12)
    seen = list(scores(lambda canvas, t: t < 5 and burning(canvas, t), 12))
    assert (seen[12].p_fire > 0.5, seen[-1].p_fire < 0.2, seen[-1].box) == (True, True, None)


@pytest.mark.parametrize(
    "name",
    [
        "lamp",
        "beacon",
        "welding",
        "shadow",
        "swaying",
        "shaking",
        "relighting",
        "fog",
        "steam",
        "dust",
        not_yet("sign"),
    ],
)
def test_lights_and_weather_are_no_fire(name):
    assert not first_fire(getattr(nuisances, name)(rng(), SIDE), 8, start=-1)


def test_a_steady_light_that_looks_like_a_flame_is_passed_over_in_a_live_picture():
    cam, seen = camera("rgb"), []
    for number in range(30):
        image = room((60, 60, 1)) if number > 10 else room()
        ImageDraw.Draw(image).rectangle((240 - 3 * number, 90, 252 - 3 * number, 150), (30, 30, 60))
        seen.append(cam.score(filmed(image, number), number / 2, True).p_fire > 0.5)
    assert not any(seen)


def test_a_still_scene_costs_no_model_and_a_suspect_one_asks_for_more_frames():
    assert sum(not score.skipped for score in scores(lambda canvas, t: None, 8)) == 1
    cam = camera("rgb")
    cam.score(filmed(room(), 0), 0, True)
    assert (cam.suspect, cam.box) == (False, None)
    cam.score(filmed(room((60, 60, 1)), 1), 1, True)
    assert cam.suspect
    assert cam.box[0] < 82 / 256 < cam.box[2]


def test_a_camera_may_change_its_resolution_or_send_tiny_frames():
    cam = camera("rgb")
    for number, size in enumerate([(640, 480), (3, 2), (2000, 20), (30, 900), (1930, 1090)]):
        for frame in range(5):
            now = 5 * number + frame
            assert 0 <= cam.score(filmed(room((9 * frame, 20, now)).resize(size), now), now, True).p_fire <= 1


def test_the_box_is_drawn_around_its_place():
    picture = Image.open(io.BytesIO(preview(filmed(room().resize(SIZE), 0), sensor("rgb"), (0.5, 0.5, 1, 0.75))))
    assert np.abs(np.subtract(picture.getpixel((400, 235)), BOX_COLOUR)).max() < 90
    assert np.abs(np.subtract(picture.getpixel((400, 300)), BOX_COLOUR)).max() > 90
