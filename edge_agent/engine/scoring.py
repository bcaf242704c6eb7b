"""The inference stage: one ONNX call per model for a whole batch."""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from edge_agent.config.site import Site
from edge_agent.engine.parts import PENDING, Batch, Row, SensorSlot
from edge_agent.inference.bundle import Models
from edge_agent.inference.features import FEATURES, features_of
from edge_agent.inference.model import Model


class ZoneModel:
    """Runs a zone's own model on the latest features of its sensors. One with nothing usable reads as clean air."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.latest = np.zeros(len(model.manifest.input.features), np.float32)
        self.columns: dict[str, tuple[list[int], list[int]]] = {}
        for place, name in enumerate(model.manifest.input.features):
            sensor, _, feature = name.rpartition(".")
            places, features = self.columns.setdefault(sensor, ([], []))
            places.append(place)
            features.append(FEATURES.index(feature))

    def take(self, row: Row, features: NDArray[np.float32] | None) -> NDArray[np.float32]:
        _, slot, _, condition, _ = row
        if columns := self.columns.get(slot.sensor.id):
            if not condition.trusted:
                self.latest[columns[0]] = 0
            elif features is not None:
                self.latest[columns[0]] = features[columns[1]]
        return self.latest.copy()


class Scorer:
    def __init__(
        self, site: Site, slots: Iterable[SensorSlot], models: Models, counts: Counter[tuple[str, str]]
    ) -> None:
        self.counts = counts
        places: dict[tuple[str, str], int] = {}
        performance = {key: model.manifest.performance for key, model in models.items()}
        for slot in slots:
            sensor, key = slot.sensor, slot.sensor.model_key
            if key in performance:
                slot.monitor.reliability.performance = performance[key]
            if not sensor.is_camera:
                slot.model = places.setdefault((key, sensor.kind), len(places))
        self.models = [(models[key], (kind, "scored")) for key, kind in places]
        self.zone_models = {zone.id: ZoneModel(models[str(zone.model)]) for zone in site.zone if zone.model}

    def score(self, batch: Batch) -> tuple[NDArray[np.float32], list[float]]:
        """The features and the probability of fire of each PENDING row."""
        features = features_of(batch.running)
        places, scores = np.array(batch.models, np.intp), np.empty(len(features))
        for place in np.flatnonzero(np.bincount(places)).tolist():
            (model, counter), rows = self.models[place], np.flatnonzero(places == place)
            scores[rows] = model.p_fire(features.take(rows, axis=0))
            self.counts[counter] += len(rows)
        return features, scores.tolist()

    def advise(self, rows: Sequence[Row], features: NDArray[np.float32]) -> dict[int, bool]:
        """By row number, for the rows of zones that have a model of their own: does it see a fire?"""
        inputs: dict[ZoneModel, dict[int, NDArray[np.float32]]] = {}
        pending = iter(features)
        for number, row in enumerate(rows):
            own = next(pending) if row[4] is PENDING else None
            if zone_model := self.zone_models.get(row[1].sensor.zone):
                inputs.setdefault(zone_model, {})[number] = zone_model.take(row, own)
        advice: dict[int, bool] = {}
        for zone_model, by_row in inputs.items():
            sees_fire = zone_model.model.p_fire(np.stack(list(by_row.values()))) > 0.5
            advice.update(zip(by_row, sees_fire.tolist(), strict=True))
        return advice
