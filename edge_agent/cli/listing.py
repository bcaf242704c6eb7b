"""Long lists of names, kept short."""

from collections.abc import Sequence

NAMES_SHOWN = 5


def some_of(names: Sequence[str], shown: int = NAMES_SHOWN) -> str:
    if len(names) <= shown:
        return ", ".join(names)
    return f"{', '.join(names[: shown - 1])} and {len(names) - shown + 1:,} more"
