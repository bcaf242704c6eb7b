"""What every part of the site file shares."""

import difflib
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    model_validator,
)


def did_you_mean(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0)
    return f"; did you mean {nearest[0]!r}?" if nearest else ""


class Section(BaseModel):
    """A table of keys. An unknown key is an error that names the nearest known one."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, keys: Any) -> Any:
        if isinstance(keys, dict):
            known = [field.alias or name for name, field in cls.model_fields.items()]
            for key in keys:
                if key not in known:
                    raise ValueError(f"unknown key {key!r}{did_you_mean(str(key), known)}")
        return keys


def _beside_site_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder", Path())
    return folder / path.expanduser()


def _fits_a_topic(name: str) -> str:
    if not name.isprintable() or name != name.strip() or any(character in name for character in "/+#"):
        raise ValueError(
            f"{name!r} becomes part of an MQTT topic: leave out / + #, control characters and outer spaces"
        )
    return name


ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)
SitePath = Annotated[Path, AfterValidator(_beside_site_file)]
Name = Annotated[str, Field(min_length=1, max_length=128), AfterValidator(_fits_a_topic)]
Share = Annotated[float, Field(ge=0, le=1)]
Seconds = Annotated[float, Field(gt=0)]


def explain(error: ValidationError, keys: Any = None) -> list[str]:
    """A line per problem, with its place. Given the raw keys, a table in a list is named by its id."""
    lines = []
    for problem in error.errors():
        place, table = [], keys
        for step in problem["loc"]:
            if isinstance(step, int):
                table = table[step] if isinstance(table, list) and step < len(table) else None
                name = table.get("id") if isinstance(table, dict) else None
                place.append(repr(name) if isinstance(name, str) else f"#{step + 1}")
            else:
                table = table.get(step) if isinstance(table, dict) else None
                place.append(step)
        message = "this key is required: add it" if problem["type"] == "missing" else problem["msg"]
        lines.append(f"{' '.join(place)}: {message.removeprefix('Value error, ')}".removeprefix(": "))
    return lines
