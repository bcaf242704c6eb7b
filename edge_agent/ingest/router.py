"""MQTT messages to readings. A payload is parsed once, however many sensors share its topic."""

import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

from orjson import JSONDecodeError, loads
from paho.mqtt.matcher import MQTTMatcher

from edge_agent.config.site import Site
from edge_agent.config.source import SPARKPLUG_PREFIX
from edge_agent.ingest.decoder import Binding, SensorDecoder
from edge_agent.ingest.payload import ABSENT, MAX_PAYLOAD_BYTES, parse
from edge_agent.readings import Invalid, Reading

if TYPE_CHECKING:
    from edge_agent.ingest.sparkplug_routes import SparkplugRoutes

log = logging.getLogger(__name__)

# (topic, payload, retained)
Message: TypeAlias = tuple[str, bytes, bool]

MAX_FRAME_MESSAGE_BYTES = 16 << 20  # JSON with a frame in one of its fields
MAX_MATCHED_TOPICS = 10_000  # remembered for filters with wildcards


class _Route:
    """The sensors that are bound to one topic."""

    __slots__ = ("bindings", "frames", "limit", "quick_below", "readers")

    def __init__(self, bindings: list[Binding]) -> None:
        self.bindings = bindings
        self.frames = [binding for binding in bindings if binding.wants_raw_frames]
        parsing = [binding for binding in bindings if not binding.wants_raw_frames]
        self.readers = tuple(binding.reader() for binding in parsing)
        holds_frames = any(binding.paths and binding.decoder.sensor.is_camera for binding in parsing)
        self.limit = MAX_FRAME_MESSAGE_BYTES if holds_frames else MAX_PAYLOAD_BYTES
        may_be_words = all(binding.decoder.sensor.binary and binding.paths == [()] for binding in bindings)
        self.quick_below = 0 if self.frames or may_be_words else MAX_PAYLOAD_BYTES  # under it, JSON is tried first


class _Wildcards:
    """Filters with + or #, in a tree, so that a look-up does not go through them all."""

    def __init__(self, filters: list[str]) -> None:
        self._filters = filters
        self._tree: Any = MQTTMatcher()  # type: ignore[no-untyped-call]
        for place, each in enumerate(filters):
            self._tree[each] = place

    def __bool__(self) -> bool:
        return bool(self._filters)

    def matching(self, topic: str) -> list[str]:
        """In the order of the site file."""
        # A filter may be looked up too. The tree would follow each + in it twice.
        places = self._tree.iter_match(topic.replace("+", "\0")) if self._filters else ()
        return [self._filters[place] for place in sorted(places)]

    def covering(self, narrow: str) -> list[str]:
        """The other filters that match all that this one does."""
        return [wide for wide in self.matching(narrow) if wide != narrow and ("#" not in narrow or wide.endswith("#"))]


class Router:
    """`on_frame(sensor, payload, retained)` gets frames, and `send(topic, payload)` Sparkplug rebirth requests.

    It shares with `before`, the router of the previous site file, the decoders of sensors that have not changed.
    """

    def __init__(
        self,
        site: Site,
        on_frame: Callable[[str, bytes, bool], None],
        send: Callable[[str, bytes], None],
        before: "Router | None" = None,
    ) -> None:
        self._decoders: dict[str, SensorDecoder] = {}
        self.new_sensors: list[str] = []
        for sensor in site.sensor:
            decoder = before._decoders.get(sensor.id) if before else None
            if decoder is None or (decoder.sensor is not sensor and decoder.sensor != sensor):
                decoder = SensorDecoder(sensor, on_frame)
                self.new_sensors.append(sensor.id)
            self._decoders[sensor.id] = decoder
        self._bindings: dict[str, list[Binding]] = {}
        self._sparkplug: SparkplugRoutes | None = None
        self._has_failed = False
        for decoder in self._decoders.values():
            for topic, binding in decoder.bindings.items():
                if not (topic.startswith(SPARKPLUG_PREFIX) and self._sparkplug_routes(send).add(topic, binding)):
                    self._bindings.setdefault(topic, []).append(binding)
        wildcards = [topic for topic in self._bindings if "+" in topic or "#" in topic]
        self._wildcards = _Wildcards(wildcards)
        self._routes: dict[str, _Route] = {
            topic: self._match(topic, before._routes.get(topic) if before else None)
            for topic in self._bindings.keys() - wildcards
        }
        self._most_routes = len(self._routes) + MAX_MATCHED_TOPICS
        # The filters to subscribe to. One that another covers is left out, or its messages could come twice.
        self.topics = [topic for topic in self._bindings if not self._wildcards.covering(topic)]
        self.topics += self._sparkplug.topics if self._sparkplug else []

    def filters_of(self, sensors: Iterable[str]) -> set[str]:
        """All of `topics` through which these sensors are heard, and perhaps filters that those cover."""
        own = {topic for sensor in sensors for topic in self._decoders[sensor].bindings}
        nodes = _Wildcards(self._sparkplug.topics if self._sparkplug else [])
        return own.union(*(each.covering(topic) for each in (self._wildcards, nodes) if each for topic in own))

    def listeners(self, topic: str) -> set[str]:
        """The sensors that a message on the topic can concern."""
        sparkplug = self._sparkplug.bindings(topic) if self._sparkplug and topic.startswith(SPARKPLUG_PREFIX) else []
        return {binding.decoder.id for binding in self._match(topic).bindings + sparkplug}

    def take_over(self, old: "Router") -> None:
        """Keep the aliases, flags and last values that the router of the previous site file had learned."""
        for name in self.new_sensors:
            if name in old._decoders:
                self._decoders[name].take_over(old._decoders[name])
        if self._sparkplug and old._sparkplug:
            self._sparkplug.take_over(old._sparkplug)

    def dismantle(self, successor: "Router") -> None:
        """A decoder and its bindings refer to each other, so only the garbage collector would free them."""
        for name, decoder in self._decoders.items():
            if successor._decoders.get(name) is not decoder:
                decoder.bindings.clear()

    def on_subscribed(self, now: float) -> None:
        """Call after each connect and reload. Births are not retained, and a quiet node would never show its values."""
        if self._sparkplug:
            self._sparkplug.ask_for_births(now)

    def tick(self, now: float) -> None:
        """Call every few seconds, to send the rebirth requests that the rate limit held back or that got no answer."""
        if self._sparkplug:
            self._sparkplug.ask_again(now)

    def route(self, topic: str, payload: bytes, retained: bool, now: float, out: list[Reading]) -> None:
        """Append what the message says to `out`."""
        self.route_all([(topic, payload, retained)], now, out)

    def route_all(self, messages: Iterable[Message], now: float, out: list[Reading]) -> None:
        """Never raises."""
        find = self._routes.get
        for topic, payload, retained in messages:
            route = find(topic)
            try:
                if route is None:
                    if self._sparkplug and topic.startswith(SPARKPLUG_PREFIX):
                        self._sparkplug.route(topic, payload, retained, now, out)
                    route = self._match_and_remember(topic)
                try:
                    document = loads(payload) if len(payload) < route.quick_below else ABSENT
                except JSONDecodeError:
                    document = ABSENT
                if document is ABSENT or type(document) is list:
                    for binding in route.frames if payload else ():
                        binding.take_frame(payload, retained, now, out)
                    if not route.readers or (document := parse(payload, route.limit)) is ABSENT:
                        continue
                for read in route.readers:
                    read(document, retained, now, out)
            except Exception as error:
                self._fail(route, error, now, out)

    def _fail(self, route: _Route | None, error: Exception, now: float, out: list[Reading]) -> None:
        if not self._has_failed:
            log.exception("a payload could not be handled")
        self._has_failed = True
        failure = Invalid(f"the payload could not be handled: {type(error).__name__}")
        out.extend((now, binding.decoder.id, failure) for binding in (route.bindings if route else ()) if binding.paths)

    def _sparkplug_routes(self, send: Callable[[str, bytes], None]) -> "SparkplugRoutes":
        from edge_agent.ingest.sparkplug_routes import SparkplugRoutes  # protobuf is loaded only where it is needed

        self._sparkplug = self._sparkplug or SparkplugRoutes(send)
        return self._sparkplug

    def _match(self, topic: str, reusable: _Route | None = None) -> _Route:
        filters = dict.fromkeys([topic, *self._wildcards.matching(topic)])
        bindings = [binding for name in filters for binding in self._bindings.get(name, ())]
        return reusable if reusable and reusable.bindings == bindings else _Route(bindings)

    def _match_and_remember(self, topic: str) -> _Route:
        if not self._wildcards:
            return _NO_ROUTE
        route = self._match(topic)
        if len(self._routes) < self._most_routes and not topic.startswith(SPARKPLUG_PREFIX):
            self._routes[topic] = route
        return route


_NO_ROUTE = _Route([])
