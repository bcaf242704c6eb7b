"""The site's log, and its report."""

import csv
import http.client
import io
import json
import random
import shutil
import time
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from click.testing import CliRunner
from formats.frozen import V1
from support import events
from support.agents import Agent, sensor
from support.brokers import free_port, wait_until
from support.receivers import AgentOnDisk, act, api

from edge_agent.cli.main import cli
from edge_agent.config.site import parse_site
from edge_agent.daemon.log_report.content import COLLECTIONS, gather
from edge_agent.daemon.log_report.formats import FORMATS
from edge_agent.daemon.log_report.period import Period
from edge_agent.delivery.logbook import MOST_FAULTS_A_DAY, WAITING, WATCH, Logbook
from edge_agent.engine import Engine
from edge_agent.engine.alarms.actions import Action
from edge_agent.engine.live import LiveSite
from edge_agent.errors import InputError, RefusedError
from edge_agent.events import ActionEvent, RepeatEvent, report_fields
from edge_agent.inference.bundle import load_models
from edge_agent.readings import Flag
from edge_agent.store.incidents import IncidentLog
from edge_agent.store.log_files import LogFiles
from edge_agent.store.records import Store

HOSTILE = '=HYPERLINK("x");+1 <script>alert(1)</script>'
HOUR = 3600


def report(agent, *options, since="2020-01-01"):
    return CliRunner().invoke(cli, ["report", "-c", str(agent.site_path), "--since", since, *map(str, options)])


def content_of(agent):
    return json.loads(report(agent, "--json").stdout)


KILLED_WHILE_WRITING = """
import csv, os, sys
csv.writer = lambda file: (sys.stdout.flush(), os._exit(9))
"""


def written(name, content):
    return b"".join(FORMATS[name].write(content))


def picked(content, kind, *keys):
    return [tuple(entry.get(key) for key in keys) for entry in content["entries"] if entry["kind"] == kind]


def test_a_real_agents_report_has_all_that_happened_also_after_a_kill(plant, client, receiver, tmp_path):
    receiver.answer = lambda channel, event: 503 if channel == "push" else 200
    sensors = [sensor("smoke", "smoke", binary=True), sensor("co", "gas", "bay2", unit="ppm", availability="node")]
    token = "night-shift-token-1234"
    keys = {"timezone": "Asia/Tokyo", "operator": [{"name": "ann", "token": token}]}
    agent = plant(sensor=sensors, notify=[receiver.notify("sms"), receiver.notify("push")], **keys)

    def ann(action, **fields):
        return api(agent, token).post("/api/actions", {"action": action} | fields)

    ann("drill")
    ann("permit", zone="bay2", kinds=["flame"], seconds=600, note=HOSTILE)
    ann("end_permit", zone="bay2")
    for value in (1, 62):
        client.publish("plant/co", value)
    client.wait_event(zone="bay2", state="warning")
    client.publish("node", "offline")
    client.publish("plant/smoke", 1)
    fire = receiver.wait(state="fire")
    ann("ack", zone="bay1")
    ann("shelve", sensor="smoke", note="dusty")
    ann("reset", zone="bay1", outcome="false_alarm")
    receiver.wait(type="reset")
    live = content_of(agent)
    agent.kill()
    with pytest.MonkeyPatch.context() as environment:
        environment.setenv("RUNTIME_DIRECTORY", agent.env["RUNTIME_DIRECTORY"])
        stopped = content_of(agent)
    restarted = content_of(agent.start())

    for content in (live, stopped, restarted):
        incident = [
            each for each in picked(content, "incident", "incident", "what", "by") if each[0] == fire["incident"]
        ]
        assert [each[1:] for each in incident] == [("FIRE", None), ("Acknowledged", "ann"), ("Reset", "ann")]
        assert picked(content, "permit", "what", "by", "note") == [
            ("Hot-work permit", "ann", HOSTILE),
            ("Permit ended", "ann", None),
        ]
        assert picked(content, "shelf", "sensor", "by", "detail") == [("smoke", "ann", "for 60 min")]
        assert ("Fault", "co") in picked(content, "fault", "what", "sensor")
        assert any("co 62 ppm (level 50)" in entry.get("detail", "") for entry in content["entries"])
        ((by, deliveries),) = picked(content, "drill", "by", "deliveries")
        assert [(each["channel"], each["state"], each["error"]) for each in deliveries] == [
            ("mqtt", "delivered", None),
            ("push", "pending", "HTTP 503"),
            ("sms", "delivered", None),
        ]
        assert by == "ann" and [zone["zone"] for zone in content["zones"]] == ["bay1", "bay2"]
        assert all(entry["local_time"].endswith(" JST") for entry in content["entries"])
    assert "without warning" in picked(restarted, "agent", "detail")[-1][0]

    assert report(agent, "-o", tmp_path / "log.html", "--csv", tmp_path / "log.csv").exit_code == 0
    page = (tmp_path / "log.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "NOT delivered yet" in page
    rows = list(csv.DictReader(io.StringIO((tmp_path / "log.csv").read_text("utf-8-sig"))))
    assert "'=HYPERLINK(\"x\");'+1 <script>alert(1)</script>" in [row["note"] for row in rows]
    assert [row["state"] for row in rows if (row["kind"], row["channel"]) == ("drill", "push")] == ["pending"]
    assert agent.get("/api/report?since=2020-01-01")[1].count("<table") == page.count("<table")
    for query in ("since=1/2/2020", "since=2999-01-01", "since=2020-01-01&format=pdf", ""):
        assert agent.get(f"/api/report?{query}")[0] == 400
    assert agent.get("/api/report?since=2020-01-01", {"X-Forwarded-For": "192.0.2.1"})[0] == 401


def test_a_report_that_breaks_off_does_not_pass_for_a_whole_one(tmp_path, mosquitto, detectors, cleanup):
    agent = Agent(tmp_path, mosquitto.url, {"sensor": detectors}).customise(KILLED_WHILE_WRITING)
    cleanup.callback(agent.kill)
    connection = http.client.HTTPConnection(agent.start().keys["http"]["listen"])
    cleanup.callback(connection.close)
    connection.request("HEAD", "/api/report?since=2020")  # a streamed body would spoil the next answer
    assert connection.getresponse().read() == b""
    connection.request("GET", "/api/report?since=2020&format=csv")
    answer = connection.getresponse()
    assert answer.status == 200
    with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
        answer.read()


def test_what_happens_while_the_disk_is_full_reaches_the_log_later(
    disk, mosquitto, client, detectors, tmp_path, cleanup
):
    agent = AgentOnDisk(disk, tmp_path / "a", mosquitto.url, {"sensor": detectors})
    cleanup.callback(agent.kill)
    agent.start()
    wait_until(lambda: list(agent.state_dir.glob("log/*")))
    for _ in range(10):  # more than the file's last block has room for
        disk.fill()  # again, as SQLite gives room back when it fails
        act(agent, "drill", note="x" * 500)
    client.wait_event(component="log", health="faulty")
    agent.kill()
    disk.free()
    agent.start().stop()
    files = LogFiles(agent.state_dir)
    assert len({entry["id"] for entry in files.read(files.paths()) if entry and entry["kind"] == "drill"}) == 10


class Plant:
    """A real engine, store and log, on a clock of the test's."""

    def __init__(self, folder, monkeypatch):
        sensors = [sensor(name, "smoke", name[:-1], binary=True) for name in ("a1", "a2", "b1", "c1")]
        self.site = parse_site({"site": "p", "timezone": "Europe/Berlin", "sensor": sensors})
        self.folder, self.now = folder, datetime(2027, 3, 27, tzinfo=self.site.tzinfo).timestamp()
        monkeypatch.setattr(time, "time", lambda: self.now)
        monkeypatch.setenv("RUNTIME_DIRECTORY", str(folder))

    async def start(self, heard=("a1", "a2", "b1", "c1")):
        self.store = Store(self.folder / "state", lambda *_: None)
        await self.store.open()
        self.engine = Engine(self.site, load_models(self.site), self.now, run_id=str(self.now))
        self.log = Logbook(LiveSite(self.engine, lambda: self.now), self.store, IncidentLog(self.store), None)
        self.log.start()
        self.log.on_connection(True)
        self.hear(*heard)
        return self

    def hear(self, *names):
        readings = [(self.now, name, 0.0) for name in names]
        happened = self.engine.step(readings, self.now)
        self.log.on_readings(readings)
        self.tell(happened)

    async def stop(self):
        await self.log.stop()
        await self.store.close()

    def tell(self, happened):
        self.log.on_events([event.stamped("p", self.now) for event in happened])

    def wait(self, hours):
        for _ in range(hours):
            self.now += HOUR
            self.tell(self.engine.step([], self.now + 1e-6))
            self.log.save_watch()

    def offline(self, name, raised):
        self.tell(self.engine.step([(self.now, name, Flag("offline", raised))], self.now))

    def report(self, since, until=None, **limits):
        stored = {name: self.store.records(name).values() for name in COLLECTIONS}
        period = Period.parse(since, until, self.site.tzinfo)
        return gather(self.site, LogFiles(self.store.folder), stored, period, **limits)


@pytest.fixture
async def site(tmp_path, monkeypatch):
    plant = await Plant(tmp_path, monkeypatch).start()
    yield plant
    await plant.stop()


def hours(content):
    names = ("protected_s", "partly_s", "blind_s", "unwatched_s")
    return {zone["zone"]: [zone[name] / HOUR for name in names] for zone in content["zones"]}


async def test_each_zones_time_is_counted_by_the_sites_own_days_through_faults_permits_and_stops(site):
    site.wait(1)
    site.tell(site.engine.act(Action(action="permit", zone="c", kinds=["flame"], seconds=2 * HOUR), "ann", site.now))
    site.offline("a1", True)
    site.wait(3)
    site.offline("a1", False)
    site.log.on_connection(False)
    site.wait(1)
    site.log.on_connection(True)
    site.wait(17)
    site.offline("b1", True)
    site.wait(6)
    await site.stop()
    site.now += 5 * HOUR
    (await site.start()).wait(20)

    assert hours(site.report("2027-03-27", "2027-03-27")) == {
        "a": [20, 3, 1, 0],
        "b": [21, 0, 3, 0],
        "c": [21, 2, 1, 0],
    }
    summer_time_begins = site.report("2027-03-28", "2027-03-28")
    assert hours(summer_time_begins) == {"a": [18, 0, 0, 5], "b": [14, 0, 4, 5], "c": [18, 0, 0, 5]}
    assert ("2027-03-28 05:00:00 CEST", "Not watching", "for 5 h") in picked(
        summer_time_begins, "agent", "local_time", "what", "detail"
    )
    whole = site.report("2027-01-01")
    assert whole["notes"][0].startswith("The log begins at 2027-03-27 00:00:00 CET") and sum(hours(whole)["a"]) == 53


async def test_a_warning_and_its_end_are_kept_and_a_new_type_of_event_needs_no_change(site):
    site.tell([events.zone("warning", "a"), events.zone("normal", "a")])
    site.tell([ActionEvent(id="w", type="fire_watch", zone="a", by="ann")])
    site.wait(1)
    content = site.report("2027-03-27")
    assert picked(content, "warning", "what", "zone") == [("WARNING", "a"), ("Normal again", "a")]
    assert picked(content, "fire_watch", "by") == [("ann",)] and b"Fire watch" in written("html", content)


async def test_the_end_of_a_fault_or_a_warning_is_kept_though_a_restart_lies_between(site):
    site.tell([events.zone("warning", "a"), events.zone("blind", "b")])
    await site.stop()
    (await site.start()).tell([replace(events.zone("normal", zone), id=f"end-{zone}") for zone in "abc"])
    site.wait(1)
    content = site.report("today")
    assert picked(content, "warning", "what", "zone") == [("WARNING", "a"), ("Normal again", "a")]
    assert picked(content, "fault", "what", "zone") == [("BLIND", "b"), ("Normal again", "b")]


async def test_a_page_shows_a_run_of_repeats_as_its_last_and_the_spreadsheet_has_each(site):
    (fire,) = [event for event in site.engine.step([(site.now, "c1", 1.0)], site.now) if event.type == "zone"]
    again = {"cleared": False, **report_fields(fire)}
    site.tell([fire, *(RepeatEvent(id=f"r{n}", unacknowledged_s=n, **again) for n in range(30))])
    site.wait(1)
    content = site.report("today")
    assert (
        written("csv", content).count(b"FIRE unacknowledged") == 30
        and written("html", content).count(b"FIRE unacknowledged") == 1
    )
    assert "for 29 s · the last of 30 repeats" in written("html", content).decode()


async def test_a_sensor_protects_only_from_its_first_word_also_on_a_day_that_ends_in_a_crash(site):
    await site.stop()
    (await site.start(heard=["a2"])).wait(4)
    site.offline("a2", True)
    site.wait(1)
    site.hear("a1", "b1")
    site.offline("a2", False)
    site.wait(2)
    await site.store.close()
    await site.start()
    assert hours(site.report("today")) == {"a": [2, 4, 1, 0], "b": [2, 0, 5, 0], "c": [0, 0, 7, 0]}


async def test_a_flapping_sensor_is_counted_past_a_limit_and_hides_no_other(site):
    for number in range(1000):
        site.offline("a1", not number % 2)
    site.offline("b1", True)
    site.wait(25)
    site.offline("a1", True)
    content = site.report("2027-03-27")
    assert [name for (name,) in picked(content, "fault", "sensor") if name] == ["a1"] * MOST_FAULTS_A_DAY + ["b1", "a1"]
    assert content["notes"] == ["a1 (fault) changed so often that 960 more changes were counted and are not listed."]
    assert b"960 more changes" in written("csv", content) and b"960 more changes" in written("html", content)


async def test_a_clock_that_is_set_late_adds_no_time_protected(site):
    await site.stop()
    woke, site.now = site.now, 100.0
    await site.start()
    site.log._live.now = lambda: 160.0
    site.now = woke + HOUR
    site.log.save_watch()
    await site.log._write()
    content = site.report("2027-03-27")
    assert hours(content)["a"] == [0, 0, 0, 1] and "clock was wrong" in content["notes"][0]
    assert not site.store.keys(WAITING) and site.store.keys(WATCH)


def entry(day, kind, number=0):
    return {"id": f"{day}{kind}{number}", "time": f"{day}T10:00:00.000Z", "kind": kind, "detail": "x" * 200}


def days_from(first, count):
    return [str(date.fromisoformat(first) + timedelta(days=number)) for number in range(count)]


def test_a_year_is_kept_by_default_whatever_the_clock_does_and_faults_go_first_when_room_is_short(tmp_path):
    files, storage, days = LogFiles(tmp_path), parse_site({"site": "p"}).storage, days_from("2026-01-01", 450)
    files.folder.mkdir()
    for day in ("1970-01-01", *days, "2099-01-01"):
        (files.folder / f"{day}.jsonl").touch()
    files.trim(storage.log_days, storage.log_mb * 1e6)
    assert [path.stem for path in files.paths()] == ["1970-01-01", *days[-399:], "2099-01-01"]

    files.append(entry(day, kind, n) for day in days[-4:] for kind in ("drill", "fault") for n in range(10))
    files.trim(400, 21_000)
    kinds = [each["kind"] for each in files.read(files.paths())]
    assert [kinds.count(kind) for kind in ("drill", "fault", "trimmed")] == [40, 20, 2]
    files.trim(400, 5000)
    assert 0 < sum(path.stat().st_size for path in files.paths()) <= 5000


def test_a_line_of_the_first_format_is_read(tmp_path):
    (tmp_path / "log").mkdir()
    entry = b'{"id":"a-1","time":"2027-01-04T10:00:00.000Z","kind":"drill"}'
    (tmp_path / "log/2027-01-04.jsonl").write_bytes(b'{"format":1,"crc":"b02cf659","entry":%b}\n' % entry)
    files = LogFiles(tmp_path)
    assert list(files.read(files.paths())) == [json.loads(entry)]


def test_damage_costs_only_the_lines_that_it_hits_and_none_is_read_wrong(tmp_path):
    files, chance, entries = LogFiles(tmp_path), random.Random(1), [entry("2027-01-01", "drill", n) for n in range(5)]
    files.append(entries)
    whole = (path := files.paths()[0]).read_bytes()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] ^= 1 << chance.randrange(8)
        path.write_bytes(damaged)
        found = list(files.read([path]))
        assert found == entries or (None in found and len([each for each in found if each in entries]) >= 3)
        assert all(each in (None, *entries) for each in found)
    path.write_bytes(whole[:-20])
    files.append(entries[-1:])
    assert list(files.read([path])) == [*entries[:-1], None, entries[-1]]


def test_merging_a_copy_of_the_log_adds_only_what_is_missing(tmp_path):
    (tmp_path / "copy").mkdir()
    own, copy, entries = (
        LogFiles(tmp_path),
        LogFiles(tmp_path / "copy"),
        [entry("2027-01-01", "x", n) for n in range(3)],
    )
    own.append(entries[:2])
    copy.append(entries[1:])
    own.merge(copy.folder)
    assert list(own.read(own.paths())) == entries


async def test_a_period_too_large_for_the_agents_memory_loses_old_faults_and_says_so_but_never_a_fire(site):
    site.wait(2)
    site.tell(site.engine.step([(site.now, "c1", 1.0)], site.now))
    for _ in range(3):
        for number in range(40):
            site.offline("a1", not number % 2)
        site.wait(24)
    await site.log._write()
    content = site.report("2027-03-27", most_bytes=14_000)
    assert picked(content, "incident", "what", "zone") == [("FIRE", "c")] and len(picked(content, "fault")) == 40
    assert content["too_large"] and "from 2027-03-27 to 2027-03-28 are too many" in content["notes"][0]
    with pytest.raises(RefusedError, match="choose a shorter period"):
        site.report("2027-03-27", most_bytes=100)


async def test_a_latched_zone_whose_sensors_are_lost_is_blind_and_a_week_without_the_agent_lists_each_zone(site):
    site.tell(site.engine.step([(site.now, "b1", 1.0)], site.now))
    site.offline("b1", True)
    site.wait(2)
    assert site.engine.zone_status("b").state == "fire" and hours(site.report("today"))["b"] == [0, 0, 2, 0]
    assert "estimate" in site.report("2027-03-27 01:00")["notes"][0]
    await site.stop()
    site.now += 20 * 24 * HOUR
    await site.start()
    assert hours(site.report("2027-04-05", "2027-04-11")) == {zone: [0, 0, 0, 168] for zone in "abc"}


@pytest.mark.parametrize(
    ("spellings", "first", "days"),
    [
        (
            "2024-3-21|2024/03/21|20240321|21.3.2024|21.03.24|21/3/2024|3/21/2024|21-Mar-2024",
            "2024-03-21",
            1,
        ),
        (" 21 March 2024 |21st MAR 2024|March 21, 2024|Mar. 21st 2024|21. March 2024", "2024-03-21", 1),
        ("2024-02|February 2024|feb 2024|2/2024", "2024-02-01", 29),
        ("2024", "2024-01-01", 366),
        ("5/5/2024|5.5.2024", "2024-05-05", 1),
        ("yesterday|1d|1 day ago", "2025-01-09", 1),
    ],
)
def test_a_day_a_month_or_a_year_is_taken_whole_as_people_type_it(spellings, first, days, monkeypatch):
    tokyo = ZoneInfo("Asia/Tokyo")
    monkeypatch.setattr(time, "time", datetime(2025, 1, 10, 1, tzinfo=tokyo).timestamp)
    start = datetime.fromisoformat(first).replace(tzinfo=tokyo).timestamp()
    for text in spellings.split("|"):
        assert Period.parse(text, text, tokyo) == Period(start, start + days * 24 * HOUR), text


@pytest.mark.parametrize(
    ("since", "cause"),
    [
        ("01/02/2024", "write 2024-01-02 or 2024-02-01"),
        ("2999-01-01", "in the future"),
        *((text, "write a date such as") for text in ("2024-13-01", "30.2.2024", "", "0000", "9" * 30 + "d", "1:2")),
    ],
)
def test_a_date_that_is_unclear_or_in_the_future_is_refused(since, cause):
    with pytest.raises(InputError, match=cause):
        Period.parse(since, None, UTC)


def test_a_folder_on_which_only_the_first_release_has_run_gives_its_incidents_and_is_left_as_it_is(tmp_path):
    (tmp_path / "s").mkdir()
    shutil.copy(V1 / "state/agent.db", tmp_path / "s")
    (tmp_path / "site.toml").write_text(f'site = "p"\nstate_dir = "s"\nhttp.listen = "127.0.0.1:{free_port()}"')
    content = content_of(SimpleNamespace(site_path=tmp_path / "site.toml"))
    assert {("FIRE", "store", None), ("Reset", "store", "kim")} <= {*picked(content, "incident", "what", "zone", "by")}
    assert content["zones"] == [] and [path.name for path in (tmp_path / "s").iterdir()] == ["agent.db"]


def test_with_no_agent_and_no_log_the_command_says_so(tmp_path):
    (tmp_path / "site.toml").write_text(f'site = "p"\nstate_dir = "s"\nhttp.listen = "127.0.0.1:{free_port()}"')
    result = CliRunner().invoke(cli, ["report", "-c", str(tmp_path / "site.toml"), "--since", "2020-01-01"])
    assert result.exit_code == 1 and "there is no log in" in result.stderr
