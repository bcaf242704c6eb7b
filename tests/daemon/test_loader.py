import shutil

import pytest
from support.agents import sensor

from edge_agent.config.site import parse_site
from edge_agent.daemon.model_loader import ModelLoader
from edge_agent.errors import InputError
from edge_agent.inference.bundle import SHIPPED


def test_models_are_loaded_again_only_when_their_files_or_the_kinds_change(tmp_path):
    for file in SHIPPED.glob("gas.*"):
        shutil.copy(file, tmp_path)

    def load(*kinds):
        sensors = [sensor(f"s{number}", kind) for number, kind in enumerate(kinds)]
        return loader.load(parse_site({"site": "s", "models": str(tmp_path), "sensor": sensors}), [])

    loader = ModelLoader()
    assert load("gas") is load("gas", "gas")
    assert set(load("gas", "heat")) == {"gas", "heat"}
    for file in SHIPPED.glob("heat.*"):
        shutil.copy(file, tmp_path)
    assert load("gas", "heat")["heat"].name == str(tmp_path / "heat.onnx")
    (tmp_path / "gas.onnx").write_bytes(b"corrupt")
    with pytest.raises(InputError, match="refused"):
        load("gas", "heat")
