"""A password, token or key in the site file: the text itself, or where to find it."""

import os
from pathlib import Path
from typing import Any, Self

from pydantic import GetJsonSchemaHandler, SecretStr, model_validator
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import CoreSchema

from edge_agent.config.base import Section, SitePath
from edge_agent.errors import InputError

_FORMS = 'give the text itself in quotes, or one of { file = "…" }, { env = "…" } and { credential = "…" }'


class Secret(Section):
    """Written as "text", { file = "path" }, { env = "NAME" } or { credential = "name" }."""

    value: SecretStr | None = None
    file: SitePath | None = None
    env: str | None = None
    credential: str | None = None
    """A file in $CREDENTIALS_DIRECTORY, as systemd's LoadCredential= provides."""

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_text(cls, keys: Any) -> Any:
        if not isinstance(keys, str | dict | Secret):
            raise ValueError(_FORMS)
        return {"value": keys} if isinstance(keys, str) else keys

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.value, self.file, self.env, self.credential)) != 1:
            raise ValueError(_FORMS)
        return self

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        return {"anyOf": [{"type": "string"}, handler(schema)]}

    def reveal(self) -> str:
        """Read only when asked, so that commands that need no secret work for users who may not read it."""
        if self.value is not None:
            text, source = self.value.get_secret_value(), "a secret in the site file"
        elif self.env is not None:
            text, source = os.environ.get(self.env, ""), f"the environment variable {self.env}"
        else:
            path = self.file or self._credential_path()
            try:
                text, source = path.read_text(encoding="utf-8-sig").strip(), f"the secret file {path}"
            except OSError as error:
                raise InputError(f"cannot read the secret file {path}: {error.strerror}") from None
            except UnicodeDecodeError:
                raise InputError(f"the secret file {path} is not UTF-8 text") from None
        if not text:
            raise InputError(f"{source} is empty or not set")
        return text

    def _credential_path(self) -> Path:
        if not (folder := os.environ.get("CREDENTIALS_DIRECTORY")):
            raise InputError(f"credential {self.credential!r} needs $CREDENTIALS_DIRECTORY: add LoadCredential=")
        return Path(folder, self.credential or "")
