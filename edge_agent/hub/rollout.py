"""A release goes to a few sites first, then to all, and stops when any site refuses it.

canary --(the canaries have run it for the soak time, or `hub promote`)--> released
canary, released --(a refusal, a rollback, or `hub halt`)--> halted --(`hub promote`)--> released
"""

import hashlib
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from edge_agent.errors import InputError
from edge_agent.hub.database import Database, agents, holders, refusals, releases, upsert
from edge_agent.hub.registry import is_live_site, live_sites

CANARY_SHARE, MAX_CANARIES = 0.1, 5
HEARD_WITHIN_S = 3600.0

_summary = sa.select(*(column for column in releases.c if column is not releases.c.bundle))


def history(connection: sa.Connection) -> list[dict[str, Any]]:
    """Newest first, without the bundles."""
    rows = connection.execute(_summary.order_by(releases.c.version.desc())).mappings()
    return [{str(name): value for name, value in row.items()} for row in rows]


def publish(
    connection: sa.Connection, version: int, bundle: bytes, models: Mapping[str, str], report: Sequence[str]
) -> list[str]:
    """Returns the canaries. A release that is still with its canaries gives way."""
    canaries = _choose_canaries(connection, version)
    connection.execute(
        releases.update().where(releases.c.state == "canary").values(state="halted", reason=f"replaced by {version}")
    )
    keys = {"bundle": bundle, "models": dict(models), "report": list(report), "canaries": canaries}
    connection.execute(
        releases.insert().values(version=version, created=time.time(), state="canary", reason="", **keys)
    )
    return canaries


def _choose_canaries(connection: sa.Connection, version: int) -> list[str]:
    """Those marked as such, or else a few that can be heard, different ones each time."""
    if marked := list(connection.scalars(live_sites.where(holders.c.canary))):
        return sorted(marked)
    heard = {agent.site for agent in _taking_part(connection)}
    sites = heard or set(connection.scalars(live_sites))
    shuffled = sorted(sites, key=lambda site: hashlib.sha256(f"{version} {site}".encode()).digest())
    return sorted(shuffled[: min(math.ceil(CANARY_SHARE * len(sites)), MAX_CANARIES)])


def _taking_part(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[sa.Row[Any]]:
    query = sa.select(agents).join(holders, is_live_site & (holders.c.name == agents.c.site))
    heard = connection.execute(query.where(agents.c.seen > time.time() - HEARD_WITHIN_S, *conditions))
    return [agent for agent in heard if not agent.status["pinned"]]


def offers(database: Database, sites: Sequence[str]) -> list[dict[str, Any]]:
    """For each site: the newest version that it may have, and the newer ones that it must not start to use."""
    query = sa.select(releases.c.version, releases.c.state, releases.c.canaries).order_by(releases.c.version.desc())
    with database.transaction(read_only=True) as connection:
        known = connection.execute(query).all()
    answers = []
    for site in sites:
        version = next((release.version for release in known if _is_offered(release, site)), None)
        halted = [
            release.version for release in known if release.state == "halted" and release.version > (version or 0)
        ]
        answers.append({"version": version, "halted": halted})
    return answers


def _is_offered(release: Any, site: str) -> bool:
    return bool(release.state == "released" or (release.state == "canary" and site in release.canaries))


def bundle_of(database: Database, version: int, site: str | None = None) -> bytes | None:
    """With `site`, only if it is offered there."""
    with database.transaction(read_only=True) as connection:
        release = connection.execute(sa.select(releases).where(releases.c.version == version)).first()
    return release.bundle if release and (site is None or _is_offered(release, site)) else None


def note_refusals(connection: sa.Connection, site: str, refused: Mapping[int, str]) -> None:
    """A site repeats its refusals in every status. Each halts a release once, so that a person can overrule it."""
    for release in connection.execute(_summary.where(releases.c.version.in_(refused))).all():
        if _is_offered(release, site) or release.state == "halted":
            reason = refused[release.version]
            add = upsert(connection, refusals).values(version=release.version, site=site, reason=reason)
            if connection.scalar(add.on_conflict_do_nothing().returning(refusals.c.site)) and release.state != "halted":
                set_state(connection, release.version, "halted", f"refused by {site}: {reason}")


def set_state(connection: sa.Connection, version: int, state: str, reason: str) -> None:
    change = releases.update().where(releases.c.version == version).values(state=state, reason=reason)
    if not connection.execute(change).rowcount:
        raise InputError(f"there is no release {version}")


def advance(database: Database, soak_s: float) -> None:
    """Release to all what every canary that can be heard, and at least one, has run for `soak_s`."""
    with database.transaction(read_only=True) as connection:
        if not (release := connection.execute(_summary.where(releases.c.state == "canary")).first()):
            return
        versions = [agent.version for agent in _taking_part(connection, agents.c.site.in_(release.canaries))]
    now = time.time()
    since = (release.proven_since or now) if versions and min(versions) >= release.version else None
    changes: dict[str, Any] = {"proven_since": since}
    if since is not None and now - since >= soak_s:
        changes |= {"state": "released", "reason": "its canaries run it"}
    elif since == release.proven_since:
        return
    with database.transaction() as connection:
        still_canary = (releases.c.version == release.version) & (releases.c.state == "canary")
        connection.execute(releases.update().where(still_canary).values(changes))
