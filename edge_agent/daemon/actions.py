"""Operators' actions, by the HTTP API and by the `command` topic."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import orjson
from aiohttp import web
from pydantic import ValidationError

from edge_agent.config.base import did_you_mean, explain
from edge_agent.daemon.http.guard import Guard, json_response, refusal
from edge_agent.daemon.mqtt.signed_commands import MAX_COMMAND_BYTES, open_command
from edge_agent.daemon.service import Host, Service
from edge_agent.engine.alarms.actions import Action
from edge_agent.errors import InputError, RefusedError
from edge_agent.events import Payload, iso_time
from edge_agent.store.records import Store

log = logging.getLogger(__name__)

FRESH_S = 60
REMEMBERED_COMMANDS = 500
LOG_EVERY_S = 10


class Commands(Service):
    def __init__(self, host: Host, store: Store) -> None:
        super().__init__(host)
        self._store = store
        self._guard = Guard.of(host)
        self._quiet_until = 0.0

    def routes(self) -> Sequence[web.AbstractRouteDef]:
        return [web.post("/api/actions", self._on_request)]

    async def start(self) -> None:
        self.host.link.subscribe(self.host.topic("command"), self._on_message)

    def _act(self, fields: Any, by: str) -> list[Payload]:
        sensors = self.host.site.sensor
        if isinstance(fields, dict) and fields.get("action") == "drill" and not fields.get("zone") and sensors:
            fields["zone"] = sensors[0].zone  # a drill goes to every channel, whichever zone it names
        if isinstance(fields, dict) and isinstance(name := fields.get("name"), str):
            if fields.get("zone") or fields.get("sensor"):
                raise InputError("give one of name, sensor and zone")
            fields[self._what_is(fields.pop("name"))] = name
        try:
            action = Action.model_validate(fields)
        except ValidationError as error:
            raise InputError("; ".join(explain(error))) from None
        return self.host.act(action, by)

    def _what_is(self, name: str) -> str:
        sensors, zones = [sensor.id for sensor in self.host.site.sensor], list(self.host.site.zones)
        if name in sensors and name in zones:
            raise InputError(f"{name!r} is both a sensor and a zone: say which, as with --sensor or --zone")
        if name not in sensors and name not in zones:
            raise InputError(f"no sensor or zone {name!r}{did_you_mean(name, sensors + zones)}")
        return "sensor" if name in sensors else "zone"

    async def _on_request(self, request: web.Request) -> web.Response:
        by = self._guard.operator(request)
        try:
            body = await request.clone(client_max_size=MAX_COMMAND_BYTES).read()
            return json_response({"events": self._act(orjson.loads(body), by)})
        except orjson.JSONDecodeError as error:
            raise refusal(web.HTTPBadRequest, f"the body is not JSON: {error}") from None
        except InputError as error:
            raise refusal(web.HTTPBadRequest, str(error)) from None
        except RefusedError as error:
            raise refusal(web.HTTPConflict, str(error)) from None

    def _on_message(self, payload: bytes, retained: bool) -> None:
        if not payload:
            return  # someone cleared a retained message
        answer: dict[str, Any] = {"id": None, "ok": False}
        try:
            if retained:
                raise InputError("a retained command is never carried out")
            holder, fields = open_command(payload, self._guard.holders)
            answer["id"] = fields.pop("id", None)
            if not holder.may_act:
                raise InputError(f"{holder.name} is a viewer, and cannot act")
            if fields.pop("site", None) != self.host.site.site:
                raise InputError(f"site must be {self.host.site.site!r}")
            self._use_up(answer["id"], fields.pop("time", None))
            answer |= {"ok": True, "events": self._act(fields, holder.name)}
        except (InputError, RefusedError) as error:
            answer["error"] = str(error)
            if self.host.now() >= self._quiet_until:
                self._quiet_until = self.host.now() + LOG_EVERY_S
                log.warning("refused a command: %s", error)
        self.host.link.publish(self.host.topic("command/result"), orjson.dumps(answer))

    def _use_up(self, command_id: Any, sent: Any) -> None:
        """A command counts once, even if it is refused, and even if the agent restarts or its clock is set back."""
        if not isinstance(command_id, str) or not 0 < len(command_id) <= 64:
            raise InputError("id must be a text of up to 64 characters that no other command has")
        if not isinstance(sent, int | float) or abs(sent - time.time()) > FRESH_S:
            raise InputError(f"time must be seconds since 1970, within {FRESH_S} s of {iso_time(time.time())}")
        used: dict[str, float] = self._store.get("agent", "commands") or {}
        is_full = len(used) >= REMEMBERED_COMMANDS
        if command_id in used or (is_full and sent <= min(used.values())):
            raise InputError("this command has been used before")
        if is_full:
            del used[min(used, key=used.__getitem__)]
        self._store.put("agent", "commands", used | {command_id: sent})
