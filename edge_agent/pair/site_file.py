"""What the two agents' site files must agree on."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import orjson
from pydantic import SecretStr

from edge_agent.config.site import Site
from edge_agent.config.tokens import sign

# The others say how one gateway is connected and what it keeps.
SHARED = ("timezone", "fusion", "sensor", "zone", "notify", "alarms", "operator")


def _as_written(value: object) -> str:
    """A file is known by its name alone, so that each gateway may keep its own secret or address in it."""
    if isinstance(value, SecretStr):
        return value.get_secret_value()
    return value.name if isinstance(value, Path) else str(value)


def _digest(tables: Iterable[object], key: str) -> str:
    texts = sorted(orjson.dumps(each, _as_written, orjson.OPT_SORT_KEYS) for each in tables if each != {})
    return sign(key, b"site file/" + b"".join(texts))[:16]


def channel_ids(site: Site, key: str) -> dict[str, str]:
    """By name. Two channels whose tables differ may reach different people or plant, so they are not the same."""
    tables = ((name, each.model_dump(exclude_defaults=True)) for name, each in site.channels.items())
    return {name: _digest([[name, table]], key) for name, table in tables}


def digests(site: Site, key: str) -> dict[str, str]:
    """One for each part. The order of tables counts for nothing, nor does a default, which a later release may add."""
    parts = site.model_dump(include={*SHARED} - {"notify", "sensor"}, exclude_defaults=True)
    # One at a time, since a single call for thousands would keep the interpreter from the loop.
    parts["sensor"] = (sensor.model_dump(exclude_defaults=True) for sensor in site.sensor)
    parts["notify"] = [*channel_ids(site, key).values()]
    shared = ((name, parts.get(name, [])) for name in SHARED)
    return {name: _digest(part if isinstance(part, list | Iterator) else [part], key) for name, part in shared}
