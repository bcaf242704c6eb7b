"""State that a release wrote must open in every later one. Add a file for each new format, and change none."""

import json
import shutil
from pathlib import Path

from support.agents import sensor

SENSORS = [sensor("s1", "smoke", binary=True), sensor("g1", "gas", zone="bay2", alarm_at=500, period="on_change")]


def test_a_database_of_format_1_gives_back_its_latch_baseline_incident_and_unsent_alert(
    any_broker, connect, start_agent
):
    """It was written with a fire in bay1 that was acknowledged while the broker was away, and a gas reading of 210."""
    agent = start_agent(any_broker, sensor=SENSORS)
    agent.stop()
    shutil.rmtree(agent.state_dir)
    agent.state_dir.mkdir()
    shutil.copy(Path(__file__).with_name("agent-1.db"), agent.state_dir / "agent.db")
    client = connect(any_broker)
    agent.start()

    zone = json.loads(agent.get("/api/zone?id=bay1")[1])
    assert (zone["state"], zone["acknowledged"]) == ("fire", True)
    assert json.loads(agent.get("/api/zone?id=bay2")[1])["sensors"][0]["baseline"] == 210
    assert json.loads(agent.get(f"/api/incidents/{zone['incident']}")[1])["evidence"][0]["sensor"] == "s1"
    assert client.wait_event(type="ack")["incident"] == zone["incident"]
    assert not list(agent.state_dir.glob("*.corrupt-*"))
