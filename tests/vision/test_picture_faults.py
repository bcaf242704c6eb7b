import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from vision.feeds import SIZE, camera, encoded, filmed, room, watch


def faults(pictures, **keys):
    """Of a camera that has watched the room for a while, and gets a frame every 5 s."""
    return [score.fault for score in watch(camera("rgb", **keys), [room()] * 4 + pictures, step=5)][4:]


def turned():
    return room().rotate(4).crop((70, 30, 250, 165)).resize(SIZE)


def with_clock(image, now):
    image = image.copy()
    ImageDraw.Draw(image).text((4, 4), f"2031-05-06 10:{now // 60:02}:{now % 60:02}", "white", font_size=10)
    return image


def test_a_stream_that_decodes_to_grey_with_a_patch_of_the_scene_is_a_fault():
    def patch(left):
        image = Image.new("RGB", SIZE, (128, 128, 128))
        image.paste(room().crop((left, 60, left + 80, 140)), (left, 60))
        return image

    assert faults([*map(patch, (10, 60, 110, 20)), room()]) == [None, None, "corrupt", "corrupt", None]


def test_a_frozen_picture_under_a_running_clock_is_a_fault_and_a_live_one_is_not():
    frozen, live = camera("rgb"), camera("rgb")
    seen = [frozen.score(encoded(with_clock(room(), now)), now, True).fault for now in range(0, 80, 2)]
    assert (set(seen[:15]), set(seen[17:])) == ({None}, {"frozen"})
    assert {live.score(filmed(with_clock(room(), now), now), now, True).fault for now in range(0, 80, 2)} == {None}


def test_someone_who_walks_through_a_picture_without_noise_is_no_clock():
    cam = camera("rgb")
    for now in range(60):
        image = room()
        ImageDraw.Draw(image).rectangle((3 * now, 100, 3 * now + 14, 150), (30, 30, 60))
        assert cam.score(encoded(image), now, True).fault is None


@pytest.mark.parametrize("top", [10, 70, 160])
def test_a_fan_that_turns_in_a_picture_without_noise_is_no_clock(top):
    cam = camera("rgb")
    for now in range(0, 150, 10):
        image = room()
        ImageDraw.Draw(image).pieslice((120, top, 144, top + 24), 4 * now, 4 * now + 90, "black")
        assert cam.score(encoded(image), now, True).fault is None


def test_a_camera_that_is_turned_away_is_faulty_until_it_is_turned_back():
    assert faults([turned()] * 7 + [room()]) == [None] * 4 + ["moved"] * 3 + [None]
    assert not any(faults([turned()] * 7, fixed=False))


def test_a_new_view_is_accepted_after_a_day():
    scores = watch(camera("rgb"), [room()] * 4 + [turned()] * 34, step=3000)
    assert (scores[20].fault, scores[-1].fault) == ("moved", None)


def test_a_defocused_camera_is_faulty():
    assert faults([room().filter(ImageFilter.GaussianBlur(2.5))] * 6 + [room()])[-2:] == ["blurred", None]


def test_a_defocused_camera_is_still_faulty_after_a_day():
    scores = watch(camera("rgb"), [room()] * 4 + [room().filter(ImageFilter.GaussianBlur(2.5))] * 34, step=3000)
    assert scores[-1].fault == "blurred"


def test_a_camera_that_has_shown_nothing_but_noise_since_the_start_is_covered():
    noise = np.random.default_rng(0).integers(0, 120, (8, SIZE[1], SIZE[0], 1), np.uint8).repeat(3, -1)
    scores = watch(camera("rgb"), [*map(Image.fromarray, noise), room(), room()], step=5)
    assert (scores[7].fault, scores[-1].fault) == ("covered", None)


def test_a_crowd_on_a_plain_floor_is_no_noise():
    crowds = [Image.new("RGB", SIZE, "lightgrey") for _ in range(8)]
    for seed, image in enumerate(crowds):
        for left, top in np.random.default_rng(seed).random((40, 2)) * SIZE:
            ImageDraw.Draw(image).ellipse((left, top, left + 8, top + 20), (30, 30, 40))
    assert not any(score.fault for score in watch(camera("rgb"), crowds, step=5))


def test_the_beam_of_a_night_cameras_own_lamp_is_no_new_view():
    faint = Image.blend(room().convert("L"), Image.new("L", SIZE, 200), 0.7)
    y, x = np.mgrid[-1.4 : 0.6 : SIZE[1] * 1j, -1 : 1 : SIZE[0] * 1j]
    lit = Image.fromarray((faint * np.exp(-2.5 * (x * x + y * y))).astype(np.uint8))
    assert not any(s.fault for s in watch(camera("rgb"), [faint.convert("RGB")] * 4 + [lit.convert("RGB")] * 8, step=5))


def parked():
    image = room()
    ImageDraw.Draw(image).rectangle((0, 60, 120, 192), (200, 200, 60))
    return image


@pytest.mark.parametrize(
    "changed",
    [
        ImageOps.autocontrast(room().convert("L")).convert("RGB"),
        Image.fromarray((np.asarray(room()) * np.linspace(0.2, 1, SIZE[0])[:, None]).astype(np.uint8)),
        Image.blend(room(), Image.new("RGB", SIZE, "white"), 0.5),
        room().transform(SIZE, Image.Transform.AFFINE, (1, 0, 1, 0, 1, 1)),
        parked(),
    ],
    ids=["night mode", "half the lights", "haze", "a nudge", "a parked truck"],
)
def test_ordinary_changes_are_no_fault(changed):
    assert not any(faults([changed] * 8))
