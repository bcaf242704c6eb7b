"""Which bundles a gateway refuses, and why."""

import io
import json
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.agents import sensor
from support.fleet import Signer, linear_onnx, model_files, shipped_files

from edge_agent.config.site import parse_site
from edge_agent.errors import InputError
from edge_agent.evaluation.simulation.plant import Simulated
from edge_agent.fleet import bundle, trial
from edge_agent.inference.bundle import SHIPPED
from edge_agent.inference.features import FEATURES
from edge_agent.inference.model import write_revision
from edge_agent.store.model_store import BundleError
from edge_agent.training.cameras import head
from edge_agent.training.retrain import current_model


def rezipped(data, changes):
    """None takes a file out."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        files = {name: archive.read(name) for name in archive.namelist()} | changes
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            if content is not None:
                archive.writestr(name, content)
    return buffer.getvalue()


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    signer = Signer(tmp_path_factory.mktemp("keys"))
    return signer.bundle(3), [signer.public]


def test_a_bundle_gives_back_what_was_signed(signed):
    opened = bundle.unseal(*signed)
    assert opened.manifest.version == 3
    assert shipped_files("heat", version=5).items() <= opened.files.items()


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"heat.onnx": b"other"}, "tampered with: heat.onnx"),
        ({"heat.json": None}, "tampered with: heat.json"),
        ({"gas.onnx": b"added"}, "tampered with: gas.onnx"),
        ({"bundle.json": b'{"version": 9}'}, "signature is not valid"),
        ({"bundle.sig": b""}, "signature is not valid"),
        ({"bundle.sig": None}, "it is unsigned"),
        ({"bundle.sig": None, "bundle.json": None}, "it is unsigned"),
        ({"model.pkl": b"."}, "only ONNX models and manifests"),
        ({"../heat.onnx": b"."}, "only ONNX models and manifests"),
        ({str(number): b"" for number in range(2000)}, "too many files"),
    ],
)
def test_a_changed_bundle_is_refused(signed, changes, reason):
    with pytest.raises(BundleError, match=reason):
        bundle.unseal(rezipped(signed[0], changes), signed[1])


def test_a_bundle_that_unpacks_past_the_limit_is_refused(signed, monkeypatch):
    monkeypatch.setattr(bundle, "MAX_BUNDLE_BYTES", 1 << 20)
    with pytest.raises(BundleError, match="larger than 1 MiB"):
        bundle.unseal(rezipped(signed[0], {"heat.onnx": bytes(2 << 20)}), signed[1])


def test_only_a_trusted_key_counts(signed, signer):
    with pytest.raises(BundleError, match="its key is not in"):
        bundle.unseal(signed[0], [signer.public])
    with pytest.raises(BundleError, match="trusts no key"):
        bundle.unseal(signed[0], [])
    assert bundle.unseal(signed[0], [signer.public, *signed[1]])


def test_a_bundle_cut_at_any_length_is_refused(signed):
    data, keys = signed
    for length in range(0, len(data), 7):
        with pytest.raises(BundleError, match="truncated"):
            bundle.unseal(data[:length], keys)


@settings(max_examples=200)
@given(place=st.floats(0, 1, exclude_max=True), flip=st.integers(1, 255))
def test_a_flipped_byte_is_refused_or_changes_no_file(signed, place, flip):
    data = bytearray(signed[0])
    data[int(place * len(data))] ^= flip
    try:
        opened = bundle.unseal(bytes(data), signed[1])
    except BundleError:
        return
    assert opened == bundle.unseal(*signed)


def written(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


def says(p_fire):
    return linear_onnx([0] * len(FEATURES), np.log(p_fire / (1 - p_fire)))


def from_level(level, **options):
    return linear_onnx([40, 0, 0, 0, 0, 0], -40 * level, **options)


@pytest.mark.parametrize("kind", ["smoke", "gas", "flame", "heat"])
def test_a_model_that_always_says_no_fire_is_refused(tmp_path, kind):
    model_files(tmp_path, kind, says(0.001))
    assert f"its {kind} model misses a built-in fire" in trial.objections(tmp_path, [], [])[0]


@pytest.mark.parametrize("kind", ["rgb", "ir"])
def test_a_camera_model_that_always_says_no_fire_is_refused(tmp_path, kind):
    onnx = (SHIPPED / f"{kind}.onnx").read_bytes()
    blind = head.with_head(onnx, head.Head(np.zeros_like(head.read_head(onnx).weights), -9.0))
    write_revision(tmp_path / f"{kind}.onnx", blind, current_model(kind, []), version=2, performance=0.99)
    assert f"its {kind} model misses a built-in fire" in trial.objections(tmp_path, [], [])[0]


@pytest.mark.parametrize(
    ("onnx", "reason"),
    [
        (says(0.999), "sees a fire in a quiet room"),
        (from_level(0.75), "comes after"),
        (from_level(0.2, ballast=700), "is too slow"),
    ],
    ids=["always fire", "late", "slow"],
)
def test_a_model_that_would_make_the_site_worse_is_refused(tmp_path, onnx, reason):
    model_files(tmp_path, "gas", onnx)
    assert reason in "; ".join(trial.objections(tmp_path, [], []))


def test_a_model_for_other_features_is_refused(tmp_path):
    model_files(tmp_path, "gas", says(0.5), features=FEATURES[::-1])
    assert "it takes the features" in trial.objections(tmp_path, [], [])[0]


def test_a_model_that_does_not_give_its_test_vectors_is_refused(tmp_path):
    vectors = [{"input": [0], "probabilities": [0.5, 0.5]}]
    assert (
        "test vector 1 gives"
        in trial.objections(written(tmp_path, shipped_files("gas", test_vectors=vectors)), [], [])[0]
    )


def test_one_reading_of_delay_on_the_sites_own_fire_is_refused(tmp_path):
    keys = {"site": "plant", "sensor": [sensor("gas", "gas", period=1)]}
    readings = [(float(t), "gas", max(t - 60, 0) / 20) for t in range(300)]
    Simulated("ours", keys, readings, "fire", 60).write(tmp_path / "ours")
    (tmp_path / "damaged").mkdir()
    model_files(tmp_path / "old", "gas", from_level(0.2))
    model_files(tmp_path / "new", "gas", from_level(0.205))
    incidents = trial.stored_incidents([tmp_path / "damaged", tmp_path / "ours"])
    (reason,) = trial.objections(tmp_path / "new", [tmp_path / "old"], incidents)
    assert reason.startswith("it delays the fire ours: the first notice comes after")


def test_a_folder_whose_model_does_not_load_is_not_signed(tmp_path, signer):
    files = shipped_files("gas") | {"gas.json": json.dumps({"kind": "gas"}).encode()}
    with pytest.raises(InputError, match="bad manifest"):
        bundle.pack(written(tmp_path / "models", files), 1, "", signer.key)


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"hub": {"url": "http://hub.example.com", "token": "x"}}, "loopback only"),
        ({"hub": {"url": "https://me:secret@hub.example.com", "token": "x"}}, "give the token as"),
        ({"hub": {"url": "https://hub.example.com", "token": "x"}}, "public key"),
        ({"updates": {"keys": ["ed25519:short"]}}, "not a public key"),
    ],
)
def test_an_unsafe_hub_table_is_an_error(keys, reason):
    with pytest.raises(InputError, match=reason):
        parse_site({"site": "plant"} | keys)
