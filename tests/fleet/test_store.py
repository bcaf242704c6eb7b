"""The gateway's model store, and `edge-agent models` on a stopped agent."""

import hashlib
import itertools
import json
import os
import shutil
import subprocess
import sys

import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st
from support.agents import sensor
from support.brokers import free_port
from support.fleet import linear_onnx, run_cli, shipped_files

from edge_agent.config.site import load_site
from edge_agent.errors import InputError, RefusedError
from edge_agent.fleet import install, jobs
from edge_agent.inference.bundle import SHIPPED, load_models
from edge_agent.inference.features import FEATURES
from edge_agent.store.model_store import KEPT_VERSIONS, Installed, ModelStore, installed_bundles


@pytest.fixture
def site_path(tmp_path, signer):
    keys = {"site": "plant", "state_dir": "state", "updates": {"keys": [signer.public], "shadow": 0}}
    keys["http"] = {"listen": f"127.0.0.1:{free_port()}"}
    (path := tmp_path / "site.toml").write_text(tomli_w.dumps(keys | {"sensor": [sensor("heat", "heat")]}))
    return path


@pytest.fixture
def no_trial(monkeypatch):
    """For tests of what follows a trial that was passed."""

    async def passed(*_, **__):
        return ""

    monkeypatch.setattr(install, "run_job", passed)


def models(site_path, *arguments):
    return json.loads(run_cli("models", *arguments, "-c", site_path, "--json"))


def heat_version(site_path):
    site = load_site(site_path)
    return load_models(site, installed_bundles(site))["heat"].manifest.version


def test_models_are_signed_installed_pinned_and_rolled_back(site_path, signer, tmp_path, no_trial):
    assert "In use: the shipped models" in run_cli("models", "-c", site_path)
    (folder := tmp_path / "trained").mkdir()
    for name, content in shipped_files("heat", version=7).items():
        (folder / name).write_bytes(content)
    run_cli("models", "sign", folder, "--key", signer.key_file, "--version", 1, "-o", tmp_path / "own.zip")
    assert models(site_path, "install", tmp_path / "own.zip")["models"]["heat"]["source"] == "bundle 1"
    assert heat_version(site_path) == 7

    models(site_path, "install", signer.file(2))
    assert "version 1 is older than version 2" in run_cli(
        "models", "install", tmp_path / "own.zip", "-c", site_path, status=2
    )
    assert models(site_path, "rollback")["refused"] == {"2": "an operator rolled it back"}
    assert heat_version(site_path) == 7
    assert "no newer than" in run_cli("models", "install", signer.file(2), "-c", site_path, status=2)

    assert models(site_path, "pin", 0)["active"] == 0
    assert "pinned" in run_cli("models", "install", signer.file(3), "-c", site_path, status=1)
    assert "not installed" in run_cli("models", "pin", 9, "-c", site_path, status=2)
    models(site_path, "unpin")
    assert models(site_path, "install", signer.file(3))["active"] == 3


def test_a_key_is_private_and_never_overwritten(tmp_path):
    assert run_cli("models", "keygen", tmp_path / "new.pem").startswith("ed25519:")
    assert (tmp_path / "new.pem").stat().st_mode & 0o077 == 0
    assert "File exists" in run_cli("models", "keygen", tmp_path / "new.pem", status=2)


def test_an_export_whose_scores_are_no_probabilities_leaves_the_old_model(site_path, signer):
    """An SVC can be exported so that it gives ±1.27."""
    onnx = linear_onnx([0] * len(FEATURES), 1.27, last="Identity")
    files = shipped_files("heat", sha256=hashlib.sha256(onnx).hexdigest()) | {"heat.onnx": onnx}
    error = run_cli("models", "install", signer.file(1, files=files), "-c", site_path, status=2)
    assert "which are not class probabilities" in error
    listed = models(site_path)
    assert listed["active"] == 0 and "not class probabilities" in listed["refused"]["1"]
    assert not (site_path.parent / "state/models/1").exists()


def test_a_trial_that_hangs_is_ended_and_installs_nothing(site_path, signer, monkeypatch):
    monkeypatch.setattr(jobs, "TIMEOUT_S", 0)
    assert "did not end" in run_cli("models", "install", signer.file(1), "-c", site_path, status=1)
    assert models(site_path)["active"] == 0


def test_a_damaged_bundle_gives_way_to_the_one_before_and_can_be_installed_again(site_path, signer, no_trial):
    for version in (1, 2):
        models(site_path, "install", signer.file(version))
    (site_path.parent / "state/models/2/heat.onnx").write_bytes(b"worn out")
    assert "version 2 does not load" in models(site_path)["damage"]
    assert heat_version(site_path) == 3  # of bundle 1
    assert models(site_path, "install", signer.file(2))["damage"] is None

    (site_path.parent / "state/models/installed.json").write_text("{")
    assert models(site_path)["models"]["heat"]["source"] == "shipped"


def test_models_that_the_site_file_names_go_before_an_update(site_path, signer, tmp_path, no_trial):
    (tmp_path / "own").mkdir()
    for name in ("heat.onnx", "heat.json"):
        shutil.copy(SHIPPED / name, tmp_path / "own")
    site_path.write_text('models = "own"\n' + site_path.read_text())
    assert models(site_path, "install", signer.file(1))["models"]["heat"]["source"] == "site file"


# Forks for each run, and kills the child just before its nth step on the disk.
KILLED_INSTALLS = """
import itertools, os, shutil, signal, sys
from edge_agent.cli import main, models
from edge_agent.fleet import bundle, install

async def passed(*_, **__):
    return ""

install.run_job = passed
site, archive, state = sys.argv[1:]
main.cli(["models", "-c", site], standalone_mode=False)  # the slow first use, made once for all children
shutil.copytree(state, state + ".before")
for last in itertools.count():
    if not os.fork():
        steps = itertools.count()
        def step(event, arguments):
            writes = arguments[2] & 3 if event == "open" else event in ("os.mkdir", "os.rename", "os.remove")
            if writes and next(steps) == last:
                os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(step)
        main.cli(["models", "install", archive, "-c", site], standalone_mode=False)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.wait()[1])
    os.rename(state, f"{state}.{last}")
    if status != -signal.SIGKILL:
        sys.exit(status)
    shutil.copytree(state + ".before", state)
"""


def test_kill_9_at_any_step_of_an_install_leaves_a_working_model(site_path, signer, no_trial):
    for version in range(1, KEPT_VERSIONS + 1):  # so that the install also removes the oldest
        models(site_path, "install", signer.file(version))
    state, new = site_path.parent / "state", KEPT_VERSIONS + 1
    subprocess.run(
        [sys.executable, "-c", KILLED_INSTALLS, site_path, signer.file(new), state],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    found = []
    for left in itertools.takewhile(os.path.exists, (f"{state}.{number}" for number in itertools.count())):
        shutil.rmtree(state, ignore_errors=True)
        os.rename(left, state)  # noqa: PTH104
        store = ModelStore(load_site(site_path))
        assert store.damage is None
        assert heat_version(site_path) == store.state.active + 2
        found.append(store.state.active)
        assert models(site_path, "install", signer.file(new + 1))["active"] == new + 1
    assert len(found) > 20 and found == sorted(found) and set(found) == {new - 1, new}


@given(st.lists(st.tuples(st.sampled_from(["install", "pin", "unpin", "rollback"]), st.none() | st.integers(0, 8))))
def test_whatever_is_done_the_version_in_use_is_kept_and_no_update_goes_backwards(steps):
    state = Installed()
    for action, version in steps:
        before = state
        try:
            if action == "install":
                state.check_wanted(version or 0)
                state = state.staging(version).activating(version)
                assert state.active > before.highest and not before.pinned
            else:
                state = state.after(action, version)
        except (InputError, RefusedError):
            continue
        assert state.active in (0, *state.kept) and len(state.kept) <= KEPT_VERSIONS
        assert state.highest >= max(before.highest, state.active)
        assert state == Installed.model_validate_json(state.model_dump_json())
