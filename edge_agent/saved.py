"""Saving and restoring the plain attributes of an engine part."""

import math
from typing import Any, ClassVar

NEVER = math.inf
LONG_AGO = -math.inf


class Saved:
    """Lists its attributes in KEPT and TIMES. Times are saved relative to now, since the next run has another clock."""

    __slots__ = ()
    KEPT: ClassVar[tuple[str, ...]] = ()
    TIMES: ClassVar[tuple[str, ...]] = ()

    def save(self, now: float) -> dict[str, Any]:
        state = {name: _copied(getattr(self, name)) for name in self.KEPT}
        # JSON has no infinity. A time that is left out keeps its starting value.
        return state | {name: time - now for name in self.TIMES if math.isfinite(time := getattr(self, name))}

    def load(self, state: dict[str, Any], then: float) -> None:
        """`then` is the moment of saving, on the present clock."""
        for name in self.KEPT:
            if name in state:
                setattr(self, name, _copied(state[name]))
        for name in self.TIMES:
            if name in state:
                setattr(self, name, then + state[name])


def _copied(value: Any) -> Any:
    return value.copy() if type(value) in (dict, list) else value
