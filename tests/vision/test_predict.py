import json

import numpy as np
from click.testing import CliRunner
from vision.feeds import encoded

from edge_agent.cli.main import cli
from edge_agent.evaluation.simulation.frames import rgb_frame
from edge_agent.training.cameras.dataset import read_index


def predict(*arguments):
    return CliRunner().invoke(cli, ["predict", *map(str, arguments)])


def flagged(kind, pictures, *options):
    result = predict("--kind", kind, "--json", *options, *(picture.path for picture in pictures))
    assert result.exit_code == 0
    return np.mean([json.loads(line)["p_fire"] > 0.5 for line in result.stdout.splitlines()])


def test_each_file_gets_a_line_and_a_bad_one_is_named_without_stopping_the_rest(tmp_path):
    files = {"fire.jpg": rgb_frame(1, 0), "cut.jpg": rgb_frame(0, 0)[:999], "room.jpg": rgb_frame(0, 0)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    result = predict("--kind", "rgb", "--json", *(tmp_path / name for name in [*files, "absent.jpg"]))
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["file"], line["p_fire"] > 0.5) for line in lines] == [
        (str(tmp_path / "fire.jpg"), True),
        (str(tmp_path / "room.jpg"), False),
    ]
    assert result.exit_code == 2
    assert "cut.jpg: the JPEG is corrupt" in result.stderr
    assert "absent.jpg: No such file" in result.stderr


def test_a_unit_makes_an_image_radiometric(tmp_path):
    counts = np.full((24, 32), 2950, np.uint16)
    counts[4, 4] = 3431
    (tmp_path / "cup.png").write_bytes(encoded(counts, "PNG"))
    assert "no fire" in (output := predict("--kind", "ir", "--unit", "0.1k", tmp_path / "cup.png").stdout)
    assert "hottest 70.0 °C" in output
    assert predict("--kind", "ir", "--unit", "degF", tmp_path / "cup.png").exit_code == 2


def test_the_rgb_model_on_indoor_photographs_that_it_was_not_trained_on(shared_data):
    pictures = [picture for picture in read_index(shared_data / "rgb") if not picture.trainable]
    assert flagged("rgb", [picture for picture in pictures if picture.fire]) >= 0.92
    assert flagged("rgb", [picture for picture in pictures if picture.label == "no_fire"]) <= 0.03


def test_the_thermal_model_on_real_frames(shared_data):
    pictures = read_index(shared_data / "ir")
    assert flagged("ir", [picture for picture in pictures if picture.source == "flame3"], "--unit", "0.1K") == 1
    assert flagged("ir", [picture for picture in pictures if picture.source == "hit-uav"]) <= 0.02
