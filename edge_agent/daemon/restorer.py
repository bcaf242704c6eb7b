"""Takes a backup into the running agent.

The agent does not restart for it, since a broker keeps no QoS 0 alarm for a client that is away. The records are
merged a few at a time between messages, and only calm zones are rebuilt. `store/merge.py` has the rules.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from edge_agent.config.sensor import Sensor
from edge_agent.daemon.allocator import without_collections
from edge_agent.engine.live import LiveSite
from edge_agent.engine.saved import FORMAT, SavedSensor
from edge_agent.events import Event, Publish
from edge_agent.fleet.model_updater import ModelUpdater
from edge_agent.store.backup import Records
from edge_agent.store.checkpoint import Checkpoint, parse_zone
from edge_agent.store.incidents import IncidentLog
from edge_agent.store.merge import Merge, Taken
from edge_agent.store.records import Store
from edge_agent.store.restore import Unpacked
from edge_agent.tasks import in_thread

log = logging.getLogger(__name__)

SOON_S = 60.0
LEAST_DOWNTIME_S = 1.0  # with none, the engine would count a rise in the backup as one that it has seen itself


class Restorer:
    def __init__(
        self,
        live: LiveSite,
        store: Store,
        checkpoint: Checkpoint,
        incidents: IncidentLog,
        publish: Publish,
        updater: ModelUpdater,
    ) -> None:
        self._live, self._store, self._checkpoint, self._incidents = live, store, checkpoint, incidents
        self._publish, self._updater = publish, updater
        self.on_restored: list[Callable[[], None]] = []
        self._one_at_a_time = asyncio.Lock()

    async def records(self) -> Records:
        """All that the agent knows at one moment, also what a full disk has not taken."""
        for zone in self._live.site.zones:
            self._checkpoint.save([zone])
            await asyncio.sleep(0)
        self._checkpoint.save_cameras()
        return self._store.dump()

    async def restore(self, staging: Path) -> dict[str, Any]:
        """Raises OSError, and may then be tried again."""
        async with self._one_at_a_time:
            unpacked = await in_thread(Unpacked, self._live.site, staging)
            await in_thread(unpacked.keep_present, await self.records())
            await in_thread(unpacked.add_files)
            await self._updater.amend(lambda _: unpacked.add_models(self._updater.store))
            merge = Merge(self._store, unpacked.records, unpacked.manifest.made, lambda: self._live.site, self._step)
            with without_collections():
                summary = unpacked.summary(await merge.run())
            for listener in self.on_restored:
                await asyncio.sleep(0)
                listener()
        log.warning("restored the backup of %s. %s", summary["made"], " ".join(summary["notes"]))
        return summary

    @contextlib.contextmanager
    def _step(self, zones: Collection[str]) -> Iterator[Taken]:
        with self._store.transaction():
            self._checkpoint.save(zones)
            yield (taken := Taken())
            events = self._rebuild(taken.zones) if taken.zones else []
            self._checkpoint.save(taken.zones)
            for sensor in taken.cameras.keys() & self._live.cameras.keys():
                self._live.cameras[sensor].restore(taken.cameras[sensor])
            self._incidents.on_restored(taken.incidents)
        self._publish(events)

    def _rebuild(self, records: dict[str, Any]) -> Sequence[Event]:
        engine, sensors = self._live.engine, self._live.site.zones
        zones: dict[str, Any] = {}
        downtime: dict[str, float] = {}
        for name in records.keys() & sensors.keys():
            theirs, age = parse_zone(name, records[name])
            ours = engine.snapshot([name])["zones"][name]
            old, present = theirs["sensors"], ours["sensors"]
            taken = {each.id for each in sensors[name] if _gives_way(each, present[each.id], old.get(each.id))}
            for sensor in taken:
                if "heard" in present[sensor]["monitor"] or present[sensor]["monitor"]["flags"]["raised"]:
                    old[sensor]["monitor"]["flags"]["raised"] = present[sensor]["monitor"]["flags"]["raised"]
            zones[name] = theirs | {"sensors": {sensor: old[sensor] for sensor in taken}}
            if not theirs["alarm"]["incident"]:
                zones[name] |= {"alarm": ours["alarm"], "event": ours["event"]}
            downtime[name] = max(age, LEAST_DOWNTIME_S)
            # The engine takes the sensors of a zone that it does not have, each into its own. No zone's name has a /.
            zones[f"{name}/present"] = ours | {"sensors": {s: present[s] for s in present.keys() - taken}}
        return engine.replace_zones({"format": FORMAT, "zones": zones}, downtime)


def _gives_way(sensor: Sensor, present: SavedSensor, old: SavedSensor | None) -> bool:
    """What a sensor has said since the start stands, unless it will soon say it again and the backup learned more."""
    if old is None or "heard" not in present["monitor"]:
        return old is not None
    ours, theirs = present["monitor"], old["monitor"]
    if "analog" not in ours or "analog" not in theirs:
        return False
    reports_often = (sensor.report_seconds or SOON_S) < SOON_S
    is_at_rest = not ours["analog"]["rise"]["readings"]
    return reports_often and is_at_rest and theirs["analog"]["readings"] > ours["analog"]["readings"]
