import gzip
import json
import math
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.listening import site_of

from edge_agent.errors import InputError
from edge_agent.ingest import sorting, table_reader
from edge_agent.ingest.columns import FLAGS
from edge_agent.ingest.labelled import find_labelled, load_labelled
from edge_agent.ingest.recording import Recording, RecordingWriter
from edge_agent.ingest.table_reader import open_table
from edge_agent.readings import Alive, Cached, Flag, FrameScore, Invalid, Supply

SITE = site_of(
    {"id": "heat", "kind": "heat", "topic": "a", "unit": "degC"},
    {"id": "flame", "kind": "flame", "topic": "b", "binary": True, "active_low": True},
    {"id": "=raw", "kind": "gas", "topic": "c", "unit": "ppm", "scale": 0.5, "invalid": [-1]},
    {"id": "cam", "kind": "rgb", "topic": "d"},
)
CLEAN = [(0, "heat", 20.5), (0, "flame", 0), (90, "heat", 1021.25)]
START = 1801386000  # 2027-01-31 09:00 UTC


@pytest.fixture
def saved(tmp_path):
    def save(content, name="r.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Recording(tmp_path / name, SITE)

    return save


def rows(recording):
    return [row for batch in recording for row in batch]


@pytest.mark.parametrize(
    "text",
    [
        "time,sensor,value\n5,heat,20.5\n5,flame,1\n95,heat,1021.25\n",
        "time,heat,flame\n5,20.5,1\n95,1021.25,\n",
        "\ufefftime,heat,flame\r\n5,20.5,ON\r\n95,1021.25\r\n",
        "time,heat,flame\r5,20.5,1\r95,1021.25,",
        "sep=;\ntime;heat;flame\n5,5;20,5;TRUE\n95,5;1.021,25;\n",
        "time\theat\tflame\n5\t20,5\t1\n95\t1 021,25\t\n",
        'time,heat,flame\n5,"20,5",1\n95,"1021,25",\n',
        'time,heat,flame\n5,20.5,1\n95,"1,021.25",\n',
        " Time , SENSOR ,Value,Unit\n 5 , Heat , 20.5 ,C\n5,FLAME,1,\n95,heat,1021.25,C\n",
        "Export of bay 1, by time\nDate:,2027-01-31\n\ntime,heat,flame,,\n\n5,20.5,1,,\n,,,,\n  \n95,1021.25,,,\n\n",
        "value,timestamp,tag\n1021.25,95,heat\n20.5,5,heat\n1,5,flame\n",
        ",time,heat,flame\n0,5,20.5,1\n1,95,1021.25,\n",
        "time,heat,flame,Remarks\ns,°C,-,\n5,20.5,1,door open\n95,1021.25,,\n",
        "time (ms),heat,flame\n5000,20.5,1\n95000,1021.25,\n",
        "time,heat,flame\n9:00:00,20.5,1\ntime,heat,flame\n9:01:30,1021.25,\n",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved, text):
    recording = saved(text)
    assert (rows(recording), recording.start, recording.end) == (CLEAN, None, 90)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2027-01-31T09:00:00Z", "2027-01-31T10:01:30.000+01:00"),
        ("2027-01-31 09:00", "2027-01-31 09:01:30 UTC"),
        (START, START + 90),
        (START * 1000, (START + 90) * 1000),
        (START * 10**9, (START + 90) * 10**9),
        ("31.01.2027 09:00", "31.01.2027 09:01:30"),
        ("1/31/27 9:00:00 AM", "1/31/27 9:01:30 AM"),
        ("31-Jan-2027 09:00:00", "31-Jan-2027 08:31:30 -00:30"),
    ],
)
def test_dates_and_epoch_times_give_the_same_start(saved, first, second):
    recording = saved(f"time,heat,flame\n{first},20.5,1\n{second},1021.25,\n")
    assert (rows(recording), recording.start) == (CLEAN, START)


def test_a_spreadsheets_day_numbers_are_read_if_the_header_says_so(saved):
    recording = saved("time (days),heat,flame\n46418.375,20.5,1\n46418.3760416667,1021.25,\n")
    assert (rows(recording), recording.start) == (CLEAN, START)


def test_the_score_of_a_rejected_frame_comes_back(tmp_path):
    with RecordingWriter(tmp_path / "r.csv", SITE) as writer:
        writer.write([(0, "cam", FrameScore(math.nan))])
    assert math.isnan(rows(Recording(writer.path, SITE))[0][2].p_fire)


def test_a_date_may_have_its_own_column_and_a_later_day_settles_its_order(saved):
    assert rows(saved("Date,Time,heat\n12/01/2027,23:59:00,1\n13/01/2027,00:00:00,2\n"))[-1] == (60, "heat", 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,heat\n01/02/2027 09:00,1\n", "line 2: the order of day and month .* is ambiguous"),
        ("title\ntime,heet\n1,1\n", "nothing to read, as the site file has no sensor 'heet'; did you mean 'heat'"),
        ("time,sensor,value\n1,heat,1\n\n2,,1\n", "line 4: the value '1' has no sensor"),
        ("time,heat\n1,1\n2,2O.5\n", "line 3: heat: '2o.5' is not a number"),
        ("time,flame\n1,maybe\n", "line 2: flame: 'maybe' is neither on nor off"),
        ("time,heat\n1,20,5\n", "line 2: 3 cells under a header of 2"),
        ("time;heat\n1;1.024\n2;998\n", "line 2: '1.024' may hold a decimal mark or a thousands separator"),
        ('time,heat\n1,"1,024"\n', "line 2: '1,024' may hold"),
        ("time,heat\n46418.375,1\n46418.376042,1\n", r"line 2: .* seconds or a spreadsheet's date"),
        ("time,value\n1,1\n", "as in column = 'value'"),
        ("time,sensor\n1,heat\n", "line 1: no column holds values"),
        ("time,heat\nsoon,1\n", "line 2: 'soon' is not a time"),
        ("time,heat\nnan,1\n", "line 2: 'nan' is not a time"),
        ("time,heat\n1,1\n,2\n", "line 3: the time is missing"),
        (f"time,heat\n1,1\n{START},1\n", "line 3: .* is an epoch time, but the first row's is a number of seconds"),
        ("time,heat\n23:59:59,1\n00:00:01,1\n", "line 3: .* another day"),
        ("time,cam\n1,gone.jpg\n", "line 2: cam: there is no frame file 'gone.jpg'"),
        ("time,heat,HEAT\n1,1,1\n", "appears twice"),
        ("1,heat,20\n", "no header"),
        ("", "no header"),
        ("time,heat\n", "no rows"),
        ("time,heat\n1,1\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_what_cannot_be_read_gets_its_line_and_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        rows(saved(text))


def test_a_cut_archive_and_an_endless_line_are_refused(saved):
    whole = gzip.compress(b"time,heat\n" + b"".join(b"%d,1\n" % t for t in range(5000)))
    assert len(rows(saved(whole, "r.csv.gz"))) == 5000
    with pytest.raises(InputError, match="cannot be read to its end"):
        rows(saved(whole[:-20], "r.csv.gz"))
    with pytest.raises(InputError, match="a line may be at most"):
        rows(saved(gzip.compress(b"time,heat\n" + b"," * (8 << 20), 1), "r.csv.gz"))


def test_a_plain_column_is_read_as_the_device_sent_it(saved):
    (_, _, half), (_, _, sentinel), (_, _, nan), supply = rows(saved("time,=raw,heat,heat.supply\n1,9,,\n2,-1,nan,2.7"))
    assert (half, type(sentinel), type(nan), supply) == (4.5, Invalid, Invalid, (1, "heat", Supply(2.7)))


@pytest.mark.parametrize("order", [lambda n: n, lambda n: n ^ 7, lambda n: n % 30, lambda n: 100 - n])
def test_rows_in_any_order_are_sorted_though_they_do_not_fit_in_memory(saved, monkeypatch, order):
    monkeypatch.setattr(sorting, "MEMORY_ROWS", 10)
    monkeypatch.setattr(table_reader, "BLOCK_CHARS", 20)
    monkeypatch.setattr(table_reader, "SAMPLE_LINES", 2)
    monkeypatch.setattr(sorting, "BLOCK_ROWS", 3)
    times = [order(n) // 2 for n in range(96)]
    text = "time,heat\n" + "".join(f"{t},{n}\n" for n, t in enumerate(times))
    expected = [(t - min(times), "heat", n) for n, t in enumerate(times)]
    assert rows(saved(text)) == sorted(expected, key=lambda row: row[0])


def test_memory_does_not_grow_with_the_length_of_a_recording(saved, monkeypatch):
    monkeypatch.setattr(sorting, "MEMORY_ROWS", 1000)
    monkeypatch.setattr(table_reader, "BLOCK_CHARS", 4000)

    def peak(count):
        source = saved("time,heat\n" + "".join(f"{t},20.5\n" for t in range(count)))
        tracemalloc.start()
        assert sum(map(len, source)) == count
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(50_000) < 1.3 * peak(10_000)


NUMBERS = st.floats(-1e20, 1e20)
VALUES = st.one_of(
    NUMBERS,
    st.builds(Cached, NUMBERS),
    st.builds(Supply, NUMBERS),
    st.builds(Invalid, st.text()),
    st.builds(Flag, st.sampled_from(FLAGS), st.booleans()),
    st.just(Alive()),
    st.builds(FrameScore, st.floats(0, 1), st.none() | NUMBERS, st.sampled_from([None, "frozen"]), st.booleans()),
)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(["heat", "flame", "=raw"]), VALUES)), st.sampled_from(["r.csv", "r.csv.gz"]))
def test_every_value_comes_back_as_it_was_written(tmp_path, said, name):
    readings = [(1 + n // 2 / 8, sensor, value) for n, (sensor, value) in enumerate(said)]
    with RecordingWriter(tmp_path / name, SITE, epoch=START) as writer:
        writer.mark(0)
        writer.write(readings)
        writer.mark(500)
    recording = Recording(tmp_path / name, SITE)
    assert (rows(recording), recording.start, recording.end) == (readings, START, 500)


def test_frames_lie_beside_the_recording_and_no_cell_is_a_formula(tmp_path):
    with RecordingWriter(tmp_path / "=r.csv", SITE) as writer:
        writer.write_frame(0, "cam", b"\xff\xd8 picture")
        writer.write([(1, "=raw", Invalid("=1+1"))])
    assert rows(Recording(writer.path, SITE))[0][2].read_bytes() == b"\xff\xd8 picture"
    with open_table(writer.path, ["time"]) as table:
        assert not any(cell.startswith("=") for block in table.blocks() for cell in block.cells.strings())


def test_a_table_is_found_by_the_columns_that_it_must_have(tmp_path):
    (tmp_path / "t.csv").write_text("Gas trial; March\n LABEL ;s1.mean\nfire;1,5\nquiet;x\n")
    with open_table(tmp_path / "t.csv", ["label"]) as table:
        assert table.keys == ["label", "s1.mean"]
        (block,) = table.blocks()
        assert table.number(block.column(1).string(0)) == 1.5
        table.line = block.lines[1]
        with pytest.raises(InputError, match=r"line 4: 'x' in column s1\.mean is not a number"):
            table.number(block.column(1).string(1), "s1.mean")


def test_labelled_recordings_are_found_at_any_depth_and_unscored_ones_left_out(tmp_path):
    site = 'site = "a"\r\n[[sensor]]\r\nid = "h"\r\nzone = "z"\r\nkind = "heat"\r\ntopic = "t"\r\nunit = "°C"\r\n'
    for name, expect in (("a/one", "Fire"), ("two", "unscored")):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "site.toml").write_bytes(site.encode("utf-8-sig"))  # as Notepad saves it
        (tmp_path / name / "readings.csv").write_text("time,h\n1,20\n")
        (tmp_path / name / "truth.json").write_text(json.dumps({"expect": expect, "not_before_s": 5, "x": 1}))
    (folder,) = find_labelled([tmp_path, tmp_path / "a/one"])
    labelled = load_labelled(folder)
    assert (labelled.name, labelled.expect, labelled.not_before_s) == ("one", "fire", 5)
    assert rows(labelled.recording()) == [(0, "h", 20)]
    with pytest.raises(InputError, match="expect must be"):
        load_labelled(tmp_path / "two")
