"""Print the JSON Schema of the site file."""

import ast
import inspect
import json
from itertools import pairwise
from typing import Any

import click
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core.core_schema import ModelSchema

from edge_agent.config.base import Section
from edge_agent.config.presets import NO_PRESET, presets
from edge_agent.config.site import Site


class _WithDescriptions(GenerateJsonSchema):
    """Describes each key by the string under it. Pydantic's own option would parse the source at every start."""

    def model_schema(self, schema: ModelSchema) -> JsonSchemaValue:
        described, section = super().model_schema(schema), schema["cls"]
        for part in (each for each in reversed(section.__mro__) if issubclass(each, Section)):
            definition = ast.parse(inspect.getsource(part)).body[0]
            for pair in pairwise(ast.iter_child_nodes(definition)):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        key = section.model_fields[name].alias or name
                        described["properties"][key]["description"] = inspect.cleandoc(text)
        return described


def site_schema() -> dict[str, Any]:
    schema = Site.model_json_schema(schema_generator=_WithDescriptions)
    sensor = schema["$defs"]["Sensor"]
    sensor["required"].remove("kind")  # a preset may supply it
    sensor["oneOf"] = [{"required": ["topic"]}, {"required": ["url"]}, {"required": ["modbus"]}]
    sensor["properties"]["preset"] |= {"anyOf": [{"enum": [*presets(), NO_PRESET]}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema | {"title": "edge-agent site file"}


@click.command("schema")
def command() -> None:
    """Print the JSON Schema of the site file, for editors that check and complete TOML."""
    click.echo(json.dumps(site_schema(), indent=2, ensure_ascii=False))
