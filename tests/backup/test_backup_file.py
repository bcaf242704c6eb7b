"""The format of a backup, and what is refused."""

import io
import json
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.config.site import parse_site
from edge_agent.errors import InputError
from edge_agent.store import backup, incident_files, zipping
from edge_agent.store.restore import Unpacked

RECORDS = {"zones": {"bay1": b'{"format":2}', "a\tb": b'"\\n"'}}
FILES = {"incidents/a/readings.csv": b"time,sensor,value\n1,smoke,1\n", "models/3/gas.onnx": bytes(range(256))}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("state"), io.BytesIO()
    left_out = dict.fromkeys(["token", "agent.db", "models/installed.json.new", "before-restore-1.zip"], b"secret")
    half_a_row = {"incidents/a/readings.csv": FILES["incidents/a/readings.csv"] + b"2,smo"}
    for name, content in (FILES | left_out | half_a_row).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    backup.write(target, "plant1", RECORDS, folder)
    return target.getvalue()


def unpacked(content):
    with tempfile.TemporaryDirectory() as name:
        backup.unpack(io.BytesIO(content), "plant.zip", "plant1", staging := Path(name))
        files = [path for path in (staging / "files").rglob("*") if path.is_file()]
        return backup.read_unpacked(staging)[1], {str(p.relative_to(staging / "files")): p.read_bytes() for p in files}


def edited(content, members=None, **manifest):
    target = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(target, "w") as new:
        found = {name: old.read(name) for name in old.namelist()}
        found["backup.json"] = json.dumps(json.loads(found["backup.json"]) | manifest)
        for name, data in (found | (members or {})).items():
            if data is not None:
                new.writestr(name, data)
    return target.getvalue()


def test_it_holds_whole_rows_and_no_token_or_draft(whole):
    assert unpacked(whole) == (RECORDS, FILES)


@pytest.mark.parametrize("piece", [1, 7, 18, 1000])
def test_a_file_of_several_pieces_is_whole_up_to_its_last_row(tmp_path, monkeypatch, piece):
    monkeypatch.setattr(zipping, "PIECE_BYTES", piece)
    files = {"a.csv": b"time,sensor,value\n1,smoke,1\n", "b.jpg": bytes(range(256)), "c.jsonl": b""}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content + b"2,smoke,0.123" * (name != "b.jpg"))
    backup.write(target := io.BytesIO(), "plant1", {}, tmp_path)
    assert unpacked(target.getvalue()) == ({}, files)


@pytest.mark.parametrize(
    ("members", "manifest", "cause"),
    [
        ({}, {"site": "plant2"}, "a backup of the site 'plant2'"),
        ({}, {"format": 2}, "upgrade first"),
        ({"backup.json": None}, {}, "not a backup"),
        ({"files/models/3/gas.onnx": None}, {}, "damaged .*gas.onnx"),
        ({"records.json": "[]"}, {}, "damaged"),
        ({"files/../outside": "x"}, {"files": ["../outside"]}, "no place"),
        ({"files/token": "x"}, {"files": ["token"]}, "no place"),
    ],
)
def test_a_foreign_or_incomplete_backup_is_refused_with_the_cause(whole, members, manifest, cause):
    with pytest.raises(InputError, match=cause):
        unpacked(edited(whole, members, **manifest))


@pytest.mark.parametrize("content", [b"", b'site = "plant1"\n'])
def test_another_kind_of_file_is_called_that(content):
    with pytest.raises(InputError, match="not a backup"):
        unpacked(content)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.data())
def test_a_changed_byte_is_refused_or_changes_nothing(whole, data):
    content = bytearray(whole)
    content[data.draw(st.integers(0, len(whole) - 1))] ^= data.draw(st.integers(1, 255))
    try:
        assert unpacked(bytes(content)) == (RECORDS, FILES)
    except InputError as error:
        assert "plant.zip" in str(error)


def test_a_recording_that_is_deleted_meanwhile_is_left_out_whole(tmp_path, monkeypatch):
    (folder := tmp_path / "incidents/a").mkdir(parents=True)
    for name in ("incident.json", "readings.csv"):
        (folder / name).write_text("{}\n")
    real_open = Path.open

    def open_as_the_quota_strikes(path, mode):
        file = real_open(path, mode)
        for each in folder.iterdir():
            each.unlink()
        return file

    monkeypatch.setattr(Path, "open", open_as_the_quota_strikes)
    assert backup.write(io.BytesIO(), "plant1", {}, tmp_path).files == []


def staged(old, new):
    """The state folder `old`, ready to be restored into `new`."""
    content, staging = io.BytesIO(), new / "restoring-x"
    backup.write(content, "plant1", RECORDS, old)
    staging.mkdir(parents=True)
    backup.unpack(content, "plant.zip", "plant1", staging)
    return Unpacked(parse_site({"site": "plant1", "state_dir": str(new)}), staging)


def test_a_backups_recordings_give_way_to_those_that_the_new_gateway_has_made(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    for state, name, serial in ((old, "first", 7), (old, "second", 8), (new, "fire", 1)):
        (folder := incident_files.incident_folder(state, name)).mkdir(parents=True)
        incident_files.write_about(folder, {"serial": serial})
        (folder / "readings.csv").write_text("\n" * 1000)
    staged(old, new).add_files()
    assert incident_files.Quota(new).reserve(new / "incidents/next", 1000, 3500, ())
    assert [folder.name for folder in incident_files.folders(new)] == ["second", "fire"]


def test_only_the_newest_five_states_from_before_a_restore_are_kept(tmp_path):
    (old := tmp_path / "old").mkdir()
    ready = staged(old, new := tmp_path / "new")
    for number in range(1, 7):
        (new / f"before-restore-{number}.zip").touch()
    ready.keep_present(RECORDS)
    kept = sorted(new.glob("before-restore-*"), key=lambda path: int(path.stem.rpartition("-")[2]))
    assert [path.stem[-2:] for path in kept[:-1]] == ["-3", "-4", "-5", "-6"]
    assert unpacked(kept[-1].read_bytes())[0] == RECORDS
