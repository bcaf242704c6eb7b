"""The recording, models, bundle and model store that release 0.1.0 wrote. frozen.py says how they were made."""

import json
import shutil

import numpy as np
import pytest
from formats.frozen import V1
from support.agents import Agent, sensor
from support.brokers import free_port
from support.fleet import files_in, run_cli

from edge_agent.config.site import parse_site
from edge_agent.fleet.bundle import unseal
from edge_agent.inference.bundle import load_models
from edge_agent.ingest.labelled import load_labelled

KEY = "ed25519:zqwi5Pnl3IaywT//WhbKa/EdVu/XR1M1K1RgadfcBLc="
FEATURES = ["level", "smoothed", "slope", "trend", "rise", "spread"]
LINEAR = "linear support vector machine with Platt scaling"
GAS = [sensor("gas", "gas")]
ROWS = np.float32(
    [[0.1, 0.1, 0, 0.05, 0.05, 0.01], [0.29, 0.27, 0.016, 0.16, 0.25, 0.013], [0.8, 0.7, 0.1, 0.3, 0.6, 0.02]]
)


def test_an_incidents_recording_gives_back_its_label_site_readings_and_frames():
    labelled = load_labelled(V1 / "incident")
    assert (labelled.expect, labelled.not_before_s) == ("fire", 0)
    assert (labelled.truth["outcome"], labelled.truth["incident"]) == ("real", "59c0a9c85c-40")
    assert [(one.id, one.zone, one.kind, one.binary, one.baseline) for one in labelled.site.sensor] == [
        ("store-smoke", "store", "smoke", False, pytest.approx(0.20249, abs=1e-5)),
        ("store-flame", "store", "flame", True, None),
        ("store-ir", "store", "ir", False, None),
    ]
    readings = [reading for batch in labelled.recording() for reading in batch]

    def of(name):
        return [(round(t, 1), value) for t, sensor, value in readings if sensor == name]

    assert [value for _, value in of("store-smoke")] == [0.202, 0.216, 0.194, 0.206, 0.198, 2.5, 5, 7.5, 9, 0.194]
    assert of("store-flame") == [(0, 0), (16.1, 1), (18.1, 0)]
    assert [(t, path.stat().st_size) for t, path in of("store-ir")] == [(4, 3072), (14.1, 3072), (18.1, 3072)]


def test_an_incidents_recording_replays_to_the_fire_that_was_recorded():
    lines = run_cli("replay", "-c", V1 / "incident/site.toml", V1 / "incident/readings.csv", "--json").splitlines()
    (fire,) = [event for event in map(json.loads, lines) if event.get("state") == "fire"]
    # Two seconds later than it was then, since one hot frame no longer counts as a witness.
    assert (fire["zone"], fire["time"]) == ("store", "2026-06-01T12:00:16.822Z")
    values = {item["sensor"]: item["value"] for item in fire["evidence"]}
    assert values == pytest.approx({"store-ir": 299.863, "store-smoke": 9, "store-flame": 1}, abs=1e-3)


@pytest.mark.parametrize(
    ("folder", "description", "performance", "p_fire"),
    [
        ("trained", LINEAR, 0.965, [0.3172, 0.925, 0.9999]),
        ("corrected", f"{LINEAR}, corrected in 5 places", 0.908, [0.334, 0, 0.9999]),
    ],
)
def test_a_trained_model_loads_and_gives_the_same_answers(folder, description, performance, p_fire):
    model = load_models(parse_site({"site": "s", "sensor": GAS, "models": str(V1 / "models" / folder)}))["gas"]
    manifest = model.manifest
    assert (manifest.kind, manifest.version, manifest.description) == ("gas", 2, description)
    assert (manifest.performance, manifest.classes) == (performance, ["no_fire", "fire"])
    assert manifest.input.features == FEATURES
    assert model.p_fire(ROWS) == pytest.approx(p_fire, abs=1e-3)


def test_a_zones_model_loads_and_gives_the_same_answers():
    kinds, path = ("smoke", "gas", "heat"), str(V1 / "models/zone/zone.onnx")
    keys = {"site": "s", "sensor": [sensor(kind, kind) for kind in kinds], "zone": [{"id": "bay1", "model": path}]}
    model = load_models(parse_site(keys))[path]
    manifest = model.manifest
    assert (manifest.kind, manifest.version, manifest.description) == ("zone", 1, "aggregation")
    assert manifest.input.features == [f"{kind}.{feature}" for kind in kinds for feature in FEATURES]
    assert model.p_fire(np.float32([np.zeros(18), np.tile(ROWS[2], 3)])) == pytest.approx([0, 1], abs=1e-3)


def test_a_signed_bundle_is_still_trusted_and_holds_its_models():
    bundle = unseal((V1 / "bundle-3.zip").read_bytes(), [KEY])
    manifest = bundle.manifest
    assert (manifest.version, manifest.description) == (3, "the trained gas model")
    assert (manifest.created, set(manifest.files)) == ("2027-01-02T16:08:21.816Z", {"gas.onnx", "gas.json"})
    assert files_in(V1 / "models/trained").items() <= bundle.files.items()


def test_the_model_store_keeps_its_pin_its_refusal_and_the_way_forward(tmp_path):
    stopped = Agent(tmp_path, f"mqtt://127.0.0.1:{free_port()}", {"sensor": GAS, "updates": {"keys": [KEY]}})
    shutil.copytree(V1 / "model-store", stopped.state_dir / "models")

    def models(*arguments, **options):
        return run_cli("models", *arguments, "-c", stopped.site_path, **options)

    expected = {
        "active": 3,
        "candidate": None,
        "pinned": True,
        "kept": [3, 4],
        "refused": {"4": "an operator rolled it back"},
        "damage": None,
        "models": {"gas": {"version": 2, "source": "bundle 3", "description": LINEAR}},
    }
    found = json.loads(models("--json"))
    assert {key: found[key] for key in expected} == expected
    models("unpin")
    assert "its version 3 is older than version 4" in models("install", V1 / "bundle-3.zip", status=2)
    models("pin", 4)
    assert json.loads(models("--json"))["models"]["gas"]["description"] == f"{LINEAR}, corrected in 5 places"
