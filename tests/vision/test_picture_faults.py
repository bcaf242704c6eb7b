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


def test_a_fan_that_turns_in_a_picture_without_noise_is_no_clock():
    cam = camera("rgb")
    for now in range(0, 150, 10):
        image = room()
        ImageDraw.Draw(image).pieslice((120, 70, 144, 94), 4 * now, 4 * now + 90, "black")
        assert cam.score(encoded(image), now, True).fault is None


def test_a_camera_that_is_turned_away_is_faulty_until_it_is_turned_back():
    assert faults([turned()] * 7 + [room()]) == [None] * 4 + ["moved"] * 3 + [None]
    assert not any(faults([turned()] * 7, fixed=False))


def test_a_new_view_is_accepted_after_a_day():
    scores = watch(camera("rgb"), [room()] * 4 + [turned()] * 34, step=3000)
    assert (scores[20].fault, scores[-1].fault) == ("moved", None)


def test_a_defocused_camera_is_faulty():
    assert faults([room().filter(ImageFilter.GaussianBlur(2.5))] * 6 + [room()])[-2:] == ["blurred", None]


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
