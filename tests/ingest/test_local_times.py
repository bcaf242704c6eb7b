"""Times without an offset, in a site that has a `timezone`."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from support.rooms import analog

from edge_agent.config.site import parse_site
from edge_agent.errors import InputError
from edge_agent.ingest.recording import Recording

NINE_UTC = datetime(2027, 1, 31, 9, tzinfo=UTC).timestamp()


@pytest.fixture
def read(tmp_path):
    def times(*cells, header="time", timezone="Europe/Berlin"):
        """Each row's seconds since 1970, in the file's order."""
        (tmp_path / "r.csv").write_text(f"{header},heat\n" + "".join(f"{cell},{n}\n" for n, cell in enumerate(cells)))
        site = parse_site({"site": "a", "timezone": timezone, "sensor": [analog("heat")]})
        recording = Recording(tmp_path / "r.csv", site)
        rows = sorted((value, t) for batch in recording for t, _, value in batch)
        return [recording.start + t for _, t in rows]

    return times


@pytest.mark.parametrize(
    ("header", "cell"),
    [
        ("time", "2027-01-31T10:00:00"),
        ("time", "31.01.2027 10:00"),
        ("date,time", "1/31/27,10:00 AM"),
        ("time (days)", "46418.416666667"),
        ("time", "2027-01-31T09:00:00Z"),
        ("time", "31.01.2027 09:00 UTC"),
        ("time", "31.01.2027 11:00 +02:00"),
        ("time (UTC)", "2027-01-31 09:00"),
        ("time", "1801386000"),
    ],
)
def test_a_time_is_local_unless_it_says_otherwise(read, header, cell):
    assert read(cell, header=header) == [NINE_UTC]


def test_without_a_timezone_it_is_utc(read):
    assert read("2027-01-31 09:00", timezone=None) == [NINE_UTC]


@pytest.mark.parametrize("order", ["oldest first", "newest first", "sensor by sensor"])
@pytest.mark.parametrize("minutes", [1, 30, 45])
@pytest.mark.parametrize(
    ("timezone", "start"),
    [
        ("Europe/Berlin", "2027-10-30 22:00Z"),
        ("Europe/Berlin", "2027-03-27 22:00Z"),
        ("America/Denver", "2027-11-07 05:00Z"),
    ],
)
def test_time_runs_evenly_across_a_change_of_the_clocks(read, timezone, start, minutes, order):
    real = [datetime.fromisoformat(start) + timedelta(minutes=n) for n in range(0, 360, minutes)]
    real = {"oldest first": real, "newest first": real[::-1], "sensor by sensor": real * 2}[order]
    cells = [f"{moment.astimezone(ZoneInfo(timezone)):%Y-%m-%d %H:%M}" for moment in real]
    assert read(*cells, timezone=timezone) == [moment.timestamp() for moment in real]


def test_rows_a_little_out_of_order_stay_in_their_pass_of_the_repeated_hour(read):
    times = read(*(f"2027-10-31 {clock}" for clock in ("01:58", "01:59", "02:01", "02:00", "02:59", "02:00", "03:00")))
    assert [(t - times[0]) / 60 for t in times] == [0, 1, 3, 2, 61, 62, 122]


@pytest.mark.parametrize(("cell", "cause"), [("2027-03-28 02:30", "never came"), ("2027-10-31 02:30", "came twice")])
def test_a_time_that_cannot_be_placed_is_refused_with_its_line(read, cell, cause):
    with pytest.raises(InputError, match=f"line 2: '{cell}' {cause} in Europe/Berlin.*offset"):
        read(cell)
