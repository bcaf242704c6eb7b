"""Loads the models, unless nothing about them has changed: loading a camera's again costs tens of megabytes."""

from collections.abc import Sequence
from pathlib import Path

from edge_agent.config.site import Site
from edge_agent.inference.bundle import Models, load_models


class ModelLoader:
    def __init__(self) -> None:
        self._last: tuple[object, Models] = None, {}

    def load(self, site: Site, bundles: Sequence[Path]) -> Models:
        loaded_for, models = self._last
        # A zone's own model is checked against its sensors, so it is always loaded again.
        if loaded_for != _origin(site, bundles, models) or any(zone.model for zone in site.zone):
            models = load_models(site, bundles)
            self._last = _origin(site, bundles, models), models
        return models


def _origin(site: Site, bundles: Sequence[Path], models: Models) -> object:
    """All that the result of `load_models` depends on."""
    folders = [*bundles, site.models] if site.models else bundles
    in_use = [Path(model.name).with_suffix(suffix) for model in models.values() for suffix in (".onnx", ".json")]
    files = [*in_use, *(file for folder in folders for file in sorted(folder.glob("*.*")))]
    stamps = [(file, file.exists() and file.stat().st_ctime_ns) for file in files]
    return site.providers, folders, {(sensor.model_key, sensor.kind) for sensor in site.sensor}, stamps
