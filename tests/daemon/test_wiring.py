"""Which errors end the daemon, and which are only faults."""

import asyncio

import pytest
from support.agents import sensor
from support.brokers import TIMEOUT, free_port

from edge_agent.config.site import parse_site
from edge_agent.daemon.app import Daemon
from edge_agent.daemon.mqtt.retained import RetainedTopics
from edge_agent.delivery.service import Delivery
from edge_agent.fleet.shadow import Tap


def fail(*arguments):
    raise KeyError("defect")


@pytest.fixture
def site(tmp_path, monkeypatch, any_broker):
    monkeypatch.setenv("RUNTIME_DIRECTORY", str(tmp_path))
    keys = {"site": "plant1", "state_dir": str(tmp_path), "sensor": [sensor("smoke", "smoke", binary=True)]}
    return parse_site(keys | {"mqtt": {"url": any_broker.url}, "http": {"listen": f"127.0.0.1:{free_port()}"}})


async def started(site):
    daemon = Daemon(site)
    run = asyncio.create_task(daemon.run())
    await asyncio.wait_for(daemon.ready.wait(), TIMEOUT)
    return daemon, run


async def test_an_error_in_delivery_ends_the_daemon_even_under_a_tolerated_part_and_the_next_start_tells_the_fire(
    site, any_broker, connect, monkeypatch
):
    client = connect(any_broker)
    with monkeypatch.context() as patch:
        daemon, run = await started(site)
        patch.setattr(Delivery, "_take", fail)
        daemon.faults.tolerate("camera_feeds", daemon.pipeline.feed)([(daemon.live.now(), "smoke", 1.0)])
        assert "camera_feeds" not in daemon.faults.current
        with pytest.raises(KeyError, match="defect"):
            await asyncio.wait_for(run, TIMEOUT)

    daemon, run = await started(site)
    await asyncio.to_thread(client.wait_event, "edge-agent/plant1/alerts", state="fire")
    daemon.stop()
    await run


@pytest.mark.parametrize(
    ("part", "method", "component"),
    [
        (Tap, "attach", "model_updates"),
        (RetainedTopics, "on_reload", "retained_topics"),
        (RetainedTopics, "on_connection", "retained_topics"),
    ],
)
async def test_an_error_in_a_part_that_alarms_do_not_need_is_only_a_fault(site, monkeypatch, part, method, component):
    monkeypatch.setattr(part, method, fail)
    daemon, run = await started(site)
    daemon.reload()
    async with asyncio.timeout(TIMEOUT):
        while component not in daemon.faults.current and not run.done():
            await asyncio.sleep(0.01)
    daemon.stop()
    await run
    assert component in daemon.faults.current
