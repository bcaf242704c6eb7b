import numpy as np
import pytest
from vision.feeds import camera, filmed, room, sensor, shipped

from edge_agent.errors import InputError
from edge_agent.evaluation.simulation.frames import rgb_frame, thermal_frame
from edge_agent.inference.bundle import load_model, model_path
from edge_agent.inference.model import write_revision
from edge_agent.training.cameras import head
from edge_agent.vision.camera import Camera

ONNX = model_path("rgb").read_bytes()


def test_a_head_fitted_to_a_folder_silences_its_false_alarm_and_keeps_its_fires(tmp_path):
    poster = room((20, 50, 1)).rotate(180)
    for name, frames in (
        ("No Fire/poster", [filmed(poster, n) for n in range(12)]),
        ("fire", [rgb_frame(n / 12, n) for n in range(1, 13)]),
    ):
        (tmp_path / name).mkdir(parents=True)
        for number, frame in enumerate(frames):
            (tmp_path / name / f"{number}.JPG").write_bytes(frame)
    pictures = head.find_pictures(tmp_path)
    assert (len(pictures.paths), pictures.labels.sum(), len(set(pictures.groups))) == (24, 12, 13)

    fitted = head.refit(ONNX, head.embed(shipped("rgb"), pictures.paths, sensor("rgb")), pictures.labels)
    write_revision(tmp_path / "rgb.onnx", fitted, shipped("rgb"), version=2, performance=0.9)
    model = load_model(tmp_path / "rgb.onnx", "rgb")

    assert camera("rgb").score(filmed(poster, 99), 0, True).p_fire > 0.5
    assert Camera(sensor("rgb"), model).score(filmed(poster, 99), 0, True).p_fire < 0.5
    assert Camera(sensor("rgb"), model).score(rgb_frame(0.6, 99), 0, True).p_fire > 0.5
    assert head.trunk_digest(fitted) == head.trunk_digest(ONNX) != head.trunk_digest(model_path("ir").read_bytes())


@pytest.mark.parametrize(
    ("kind", "payload"), [("rgb", rgb_frame(0.02, 0)), ("ir", thermal_frame(125, 0))], ids=range(2)
)
def test_a_live_camera_and_training_agree_on_the_embedding_and_the_score(kind, payload):
    cam = camera(kind)
    score = cam.score(payload, 0, True)
    (embedding,) = head.embed(shipped(kind), [payload], sensor(kind))
    np.testing.assert_array_equal(cam.embedding, embedding)
    assert head.read_head(model_path(kind).read_bytes()).p_fire(embedding) == pytest.approx(score.p_fire, abs=1e-4)


def test_examples_that_cannot_train_a_head_are_refused(tmp_path):
    start = head.read_head(ONNX)
    rows = np.ones((2, len(start.weights)))
    with pytest.raises(InputError, match="no example of fire"):
        head.fit_head(start, rows, [False, False])
    with pytest.raises(InputError, match="finite numbers"):
        head.fit_head(start, rows * np.nan, [False, True])
    with pytest.raises(InputError, match="fire and no_fire"):
        head.find_pictures(tmp_path)
    with pytest.raises(InputError, match=r"missing\.jpg"):
        head.embed(shipped("rgb"), [tmp_path / "missing.jpg"], sensor("rgb"))
