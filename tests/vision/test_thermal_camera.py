import numpy as np
import pytest
from vision.feeds import camera, encoded, warm_room

from edge_agent.evaluation.simulation.frames import smooth_noise, thermal_frame

SHAPES = [(8, 8), (24, 32), (120, 160), (512, 640)]


def p_fire(values, **keys):
    return camera("ir", **keys).score(values.tobytes(), 0, True).p_fire


def with_thing(celsius, shape=(24, 32), seed=0):
    values = warm_room(shape, seed)
    values[shape[0] // 4 : shape[0] * 3 // 4, shape[1] // 4 : shape[1] // 2] += celsius - 22
    return values


def yard(seed=0):
    rng = np.random.default_rng(seed)
    return 3000 + 100 * smooth_noise((120, 160), (8, 8), np.random.default_rng(7)) + rng.normal(0, 3, (120, 160))


def as_png(values, bits):
    top, dtype = (255, np.uint8) if bits == 8 else (65535, np.uint16)
    return encoded(np.round(top * (values - values.min()) / np.ptp(values)).astype(dtype), "PNG")


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("celsius", [160, 400, 1500])
def test_one_hot_pixel_is_a_fire_at_any_resolution(shape, celsius):
    for place in ((0, 0), (-1, -1), (shape[0] // 3, shape[1] // 2 + 1)):
        values = warm_room(shape)
        values[place] = celsius
        score = camera("ir").score(values.tobytes(), 0, True)
        assert score.p_fire > 0.8
        assert score.peak == celsius


@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_sees_one_pixel_that_is_still_under_alarm_at(shape):
    values = warm_room(shape)
    values[5, 6] = 145
    assert p_fire(values) > 0.5


@pytest.mark.parametrize("celsius", [160, 300, 1200])
def test_a_frame_that_is_hot_all_over_is_a_fire(celsius):
    assert p_fire(np.full((24, 32), celsius, "<f4")) > 0.8


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("celsius", [-20, 36, 75, 90])
def test_people_radiators_and_sunlit_surfaces_do_not_alarm_even_when_they_appear_at_once(shape, celsius):
    cam = camera("ir")
    assert p_fire(with_thing(celsius, shape)) < 0.2
    cam.score(warm_room(shape).tobytes(), 0, True)
    assert cam.score(with_thing(celsius, shape).tobytes(), 1, True).p_fire < 0.3


def test_a_cup_of_hot_water_with_the_blurred_shape_of_a_flame_does_not_alarm():
    cam = camera("ir")
    cam.score(thermal_frame(None, 0), 0, True)
    assert cam.score(thermal_frame(92, 1), 1, True).p_fire < 0.3


def test_a_rise_is_noticed_before_alarm_at_and_a_machine_that_is_always_that_hot_is_not():
    assert camera("ir").score(thermal_frame(118, 0), 0, True).p_fire < 0.5
    cam = camera("ir")
    scores = [cam.score(thermal_frame(celsius, n), 10 * n, True) for n, celsius in enumerate(np.linspace(25, 118, 12))]
    assert scores[-1].p_fire > 0.5


def test_a_fire_is_never_learned_however_long_it_is_steady():
    cam = camera("ir", learn_after=60)
    assert all(cam.score(thermal_frame(170, now), now, True).p_fire > 0.8 for now in range(0, 20_000, 200))


def test_alarm_at_sets_the_scale():
    assert p_fire(with_thing(200), alarm_at=400) < 0.2
    assert p_fire(with_thing(75), alarm_at=70) > 0.8


def test_a_masked_furnace_sets_neither_the_score_nor_the_peak():
    score = camera("ir", mask=[0.25, 0.25, 0.5, 0.75]).score(with_thing(600).tobytes(), 0, True)
    assert score.p_fire < 0.2
    assert score.peak < 25


def test_bit_depth_does_not_decide():
    quiet, burning = yard(), yard()
    burning[50:53, 70:73] += [[1500, 2500, 1200], [2600, 5000, 2400], [1300, 2700, 1000]]
    for bits in (8, 16):
        assert camera("ir").score(as_png(quiet, bits), 0, True).p_fire < 0.2
        assert camera("ir").score(as_png(burning, bits), 0, True).p_fire > 0.8


def test_a_camera_without_temperatures_learns_a_steady_hot_spot_and_sees_a_new_one():
    def frame(seed, *places):
        values = yard(seed)
        for row, column in places:
            values[row : row + 2, column : column + 2] = 8000
        return encoded(values.astype(np.uint16), "PNG")

    cam = camera("ir", learn_after=60)
    seen = [cam.score(frame(now, (30, 30)), now, True).p_fire > 0.5 for now in range(0, 120, 10)]
    assert (seen[0], seen[-1]) == (True, False)
    assert cam.score(frame(0, (30, 30), (40, 44)), 120, True).p_fire > 0.5


def test_an_unchanged_frame_is_skipped_and_a_new_hot_pixel_is_not():
    cam, hot = camera("ir"), warm_room((512, 640), 2)
    hot[100, 100] = 60
    frames = [warm_room((512, 640), 0), warm_room((512, 640), 1), hot]
    assert [cam.score(frame.tobytes(), now, True).skipped for now, frame in enumerate(frames)] == [False, True, False]


def test_a_repeated_frame_is_frozen_unless_it_shows_a_fire():
    for hot_spot, fault in ((None, "frozen"), (300, None)):
        cam = camera("ir")
        assert [cam.score(thermal_frame(hot_spot, 0), now, True).fault for now in range(40)][-1] == fault


def test_an_even_room_is_healthy_and_one_whose_contrast_vanishes_is_covered():
    even, covered = camera("ir"), camera("ir")
    walls = np.linspace(0, 14, 32, dtype="<f4")
    for now in range(0, 3000, 30):
        assert even.score(warm_room(seed=now).tobytes(), now, True).fault is None
        assert covered.score((warm_room(seed=now) + walls).tobytes(), now, True).fault is None
    faults = [covered.score(warm_room(seed=now).tobytes(), now, True).fault for now in range(3000, 9000, 30)]
    assert set(faults[2:]) == {"covered"}
    assert covered.score((warm_room() + walls).tobytes(), 9000, True).fault is None


def test_a_capped_camera_with_automatic_gain_is_covered():
    cam = camera("ir")
    scores = [cam.score(as_png(warm_room((120, 160), now), 8), now, True) for now in range(0, 40, 10)]
    assert scores[-1].fault == "covered"
