"""A zone learns its ordinary life, and nothing else."""

from support.rooms import Room, analog, puff, ramp

HOUR, DAY, STEP = 3600, 86400, 20


def bay(**keys):
    return Room(analog("smoke", period=STEP), analog("gas", period=STEP), **keys).run(600, step=STEP)


def visit(room, level=0.75, lasting=400):
    """Returns the steps that it led to."""
    before = len(room.steps)
    room.run(HOUR, {"gas": puff(level, lasting)}, step=STEP)
    return room.steps[before:]


def used(**keys):
    room = bay(**keys)
    assert visit(room) == ["warning", "normal"]
    for _ in range(5):
        visit(room)
    return room


def test_a_disturbance_that_keeps_coming_stops_warning_and_a_larger_one_still_does():
    room = used()
    assert visit(room) == []
    assert visit(room, 0.95) == ["warning", "normal"]


def test_a_shift_that_the_baseline_follows_is_learned_too():
    room, traffic, days = bay(), ramp(0.45, 1500), []
    for _ in range(5):
        room.run(8 * HOUR, {"smoke": traffic, "gas": traffic}, step=STEP).run(4 * HOUR, step=STEP)
        days.append(room.steps)
        room.events.clear()
    assert ("warning" in days[0], days[-1]) == (True, [])


def test_a_steady_climb_is_not_like_the_puffs_that_were_learned():
    room = used()
    assert room.run(1000, {"gas": ramp(0.6, 1000)}, step=STEP).step == "warning"


def test_what_was_learned_survives_a_restart_and_is_forgotten_in_weeks():
    after = bay()
    after.engine.restore(used().engine.snapshot(), 60)
    assert visit(after) == []
    after = bay()
    after.engine.restore(used().engine.snapshot(), 30 * DAY)
    assert visit(after) == ["warning", "normal"]


def test_a_rise_during_an_incident_is_never_learned():
    room = bay()
    for _ in range(6):
        room.run(HOUR, {"gas": puff(0.75, 400), "smoke": puff(1.5, 400)}, step=STEP).act("reset", outcome="real")
    assert room.engine.factors("gas")["environment"] == 1
    assert visit(room) == ["warning", "normal"]


def test_a_site_can_turn_learning_off():
    assert visit(used(fusion={"cwf": {"environment": 0}})) == ["warning", "normal"]
