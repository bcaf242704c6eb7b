import pytest
from support.rooms import Room, binary

from edge_agent.engine.alarms.lifecycle import TRANSITIONS, Phase, Trigger
from edge_agent.errors import InputError, RefusedError
from edge_agent.readings import Cached


def burning():
    return Room(binary("smoke"), binary("heat")).say("smoke", 0.0, 1.0)


def test_the_table_answers_every_trigger_in_every_phase():
    assert {phase: set(row) for phase, row in TRANSITIONS.items()} == {phase: set(Trigger) for phase in Phase}


def test_a_fire_latches_until_it_has_cleared_and_is_reset():
    room = burning().act("ack")
    with pytest.raises(RefusedError, match="not cleared"):
        room.act("reset", outcome="real")
    assert room.say("smoke", 0.0).run(86400, step=86400).state == "fire"
    (reset,) = room.act("reset", outcome="real").of("reset")
    assert (reset.by, reset.outcome, reset.incident) == ("kim", "real", room.first("fire").incident)
    assert room.states == ["fire", "normal"]


def test_a_hundred_crossings_make_one_incident_and_a_fire_after_a_reset_makes_another():
    room = burning()
    for _ in range(100):
        room.say("smoke", 0.0).say("smoke", 1.0)
    assert [event.type for event in room.events] == ["zone"]
    room.say("smoke", 0.0).act("reset", outcome="false_alarm").say("smoke", 1.0)
    assert len({event.incident for event in room.of("zone") if event.state == "fire"}) == 2


def test_people_are_told_when_the_evidence_clears_and_when_it_returns():
    room = burning().say("smoke", 0.0).run(10).say("smoke", 1.0)
    assert [event.type for event in room.events] == ["zone", "cleared", "returned"]


def test_a_cached_alarm_opens_a_first_incident_but_not_a_second():
    room = Room(binary("smoke")).say("smoke", Cached(1.0))
    assert room.state == "fire"
    assert room.say("smoke", 0.0).act("reset", outcome="real").say("smoke", Cached(1.0)).state == "warning"
    assert room.say("smoke", 1.0).state == "fire"


def test_a_detector_stuck_on_can_be_shelved_and_the_others_still_alarm():
    room = burning().act("shelve", sensor="smoke").act("reset", outcome="false_alarm")
    assert (room.state, room.status("smoke").suppressed) == ("normal", "shelved")
    assert room.say("heat", 1.0).state == "fire"


def test_a_shelf_expires_and_the_alarm_that_it_hid_is_raised():
    room = Room(binary("smoke")).act("shelve", seconds=60).say("smoke", 1.0)
    assert [shelf.by for shelf in room.engine.zone_status("room").shelves] == ["kim"]
    assert room.run(100).states == ["blind", "fire"]
    assert (room.first("fire").t, room.of("unshelve")[0].by) == (60, None)


def test_a_permit_inhibits_only_its_kinds():
    room = Room().run(60).act("permit", kinds=["flame", "smoke"], seconds=3600).run(600, {"flame": 3, "smoke": 2})
    assert room.states == []
    assert room.run(30, {"heat": 2, "gas": 2}).state == "fire"


def test_a_drill_changes_no_state():
    assert [event.type for event in Room().act("drill").events] == ["drill"]


@pytest.mark.parametrize(
    ("action", "keys", "error", "text"),
    [
        ("ack", {"incident": "old"}, RefusedError, "not the one open"),
        ("unshelve", {}, RefusedError, "not shelved"),
        ("ack", {"zone": "rom"}, InputError, "did you mean 'room'"),
        ("shelve", {"sensor": "smok"}, InputError, "did you mean 'smoke'"),
    ],
)
def test_an_impossible_action_is_refused_with_the_reason(action, keys, error, text):
    with pytest.raises(error, match=text):
        burning().act(action, **keys)


def test_the_end_of_a_shelf_raises_the_old_alarm_again_but_not_its_shutdown():
    room = burning().say("heat", 0.0, 1.0).act("shelve", seconds=60).act("reset", outcome="false_alarm").run(100)
    assert (room.state, len(room.of("shutdown_warranted"))) == ("fire", 1)
