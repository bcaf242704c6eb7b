"""Evaluates each sensor of a table with GLVQ. Every figure is from rows that the model was not fitted on."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from edge_agent.analysis.glvq import GLVQ
from edge_agent.analysis.noise import NOISES, with_noise
from edge_agent.analysis.parallel import run_all
from edge_agent.analysis.rejection import RejectCurve
from edge_agent.analysis.table import FeatureTable, listed
from edge_agent.combiners.arrays import Floats, Ints
from edge_agent.evaluation.folds import repeated_splits

CLEAN = "clean"
SIGNIFICANT_Z = 3.0
TOLERANCE = 0.01  # of balanced accuracy, which removing sensors may cost
GROUP_TOLERANCE = 0.05  # the same within any one group
LEAST_GROUP_ROWS = 60
MAX_REMOVAL_STEPS = 32
LEAST_SKILL = 0.05


@dataclass(frozen=True)
class GlvqSettings:
    prototypes: int = 3
    repeats: int = 2
    seed: int = 0


class GlvqFold(NamedTuple):
    """One fit: its rows, and a seed of its own."""

    train: Ints
    test: Ints
    prototypes: int
    seed: int

    def fit(self, table: FeatureTable) -> GLVQ:
        return make_glvq(table, self.prototypes, self.seed).fit(table.values[self.train], table.labels[self.train])


@dataclass(frozen=True)
class SingleSensorResult:
    """How a sensor does by itself. Both mappings have CLEAN and each of NOISES."""

    accuracy: dict[str, float]  # balanced
    curves: dict[str, RejectCurve]
    z: float  # standard errors by which it beats chance
    chance: float

    @property
    def factors(self) -> dict[str, float]:
        """For the CWF: the balanced accuracy, and the part of its lead over chance that is left under noise."""
        lead = self.accuracy[CLEAN] - self.chance
        left = float(np.mean([self.accuracy[name] for name in NOISES])) - self.chance
        noise = min(max(left / lead, 0.0), 1.0) if lead > LEAST_SKILL else 0.0
        return {"performance": round(self.accuracy[CLEAN], 3), "noise": round(noise, 3)}


@dataclass(frozen=True)
class SensorEvaluation:
    contribution: dict[str, float]  # largest first; adds up to 1
    spread: dict[str, float]  # its standard deviation over the seeds
    unscreened: dict[str, float]  # the weights before the uninformative sensors were taken out
    uninformative: list[str]
    alone: dict[str, SingleSensorResult]
    accuracy: float  # balanced, of all informative sensors together
    removable: list[str]  # all at once
    accuracy_without: float
    seeds: int
    notes: list[str]


def make_glvq(table: FeatureTable, prototypes: int, seed: int) -> GLVQ:
    return GLVQ(prototypes, table.sensor_of, balanced=True, random_state=seed)


def folds_of(table: FeatureTable, settings: GlvqSettings) -> list[GlvqFold]:
    pairs = repeated_splits(table.labels, table.groups, settings.seed, settings.repeats)
    fit = [(train, test) for train, test in pairs if np.ptp(table.labels[train])]
    return [GlvqFold(*pair, settings.prototypes, settings.seed + number) for number, pair in enumerate(fit)]


def evaluate_sensors(given: FeatureTable, settings: GlvqSettings) -> SensorEvaluation:
    """A sensor that never varies gets a share of 0."""
    table = given.usable()
    folds, sensors, notes = folds_of(table, settings), table.sensors, list(table.notes)
    tasks = [(table.only([sensor]), folds) for sensor in sensors]
    alone = dict(zip(sensors, run_all("each sensor alone", evaluate_alone, tasks), strict=True))
    first = together = _together(table, folds, "all sensors together")
    # Prototypes can fit noise, so the weights alone do not prove that a sensor knows anything.
    informative = [s for s, z in zip(sensors, first.z, strict=True) if max(z, alone[s].z) > SIGNIFICANT_Z]
    if not informative:
        notes.append("No sensor is clearly better than chance, so the shares mean little.")
    elif len(informative) < len(sensors):
        table = table.only(informative)
        together = _together(table, folds, "the informative sensors together")
    shares = dict.fromkeys(given.sensors, 0.0) | dict(
        zip(table.sensors, together.shares.mean(axis=0).tolist(), strict=True)
    )
    spread = dict.fromkeys(given.sensors, 0.0) | dict(
        zip(table.sensors, together.shares.std(axis=0).tolist(), strict=True)
    )
    ranked = sorted(shares, key=lambda sensor: -shares[sensor])
    needed, accuracy_without = (
        _needed(table, folds, ranked, together.guesses) if informative else (ranked, first.accuracy)
    )
    if constant := [sensor for sensor in ranked if sensor not in sensors]:
        notes.append(f"These sensors never vary, so check that they work: {listed(constant)}.")
    return SensorEvaluation(
        contribution={sensor: shares[sensor] for sensor in ranked},
        spread=spread,
        unscreened=dict(zip(sensors, first.shares.mean(axis=0).tolist(), strict=True)),
        uninformative=[sensor for sensor in ranked if sensor not in informative],
        alone=alone,
        accuracy=together.accuracy,
        removable=[sensor for sensor in ranked if sensor not in needed],
        accuracy_without=accuracy_without,
        seeds=len(folds),
        notes=notes,
    )


def evaluate_alone(table: FeatureTable, folds: list[GlvqFold]) -> SingleSensorResult:
    """The curves count each row once per repeat."""
    answers: dict[str, list[tuple[Floats, Ints]]] = {name: [] for name in (CLEAN, *NOISES)}
    for fold in folds:
        model, rng, clean = fold.fit(table), np.random.default_rng(fold.seed), table.values[fold.test]
        for name, of_name in answers.items():
            values = clean if name == CLEAN else with_noise(name, clean, table.values[fold.train], rng)
            of_name.append((model.certainty(values), model.predict(values)))
    truth, accuracy, curves = _truth(table, folds), {}, {}
    for name, of_name in answers.items():
        certainty, guesses = (np.concatenate(column) for column in zip(*of_name, strict=True))
        accuracy[name], curves[name] = _balanced(guesses == truth, truth), RejectCurve.of(certainty, guesses == truth)
    chance = 1 / len(table.classes)
    error = np.sqrt(chance * (1 - chance) * (1 / np.bincount(table.labels)).sum()) * chance
    return SingleSensorResult(accuracy, curves, float((accuracy[CLEAN] - chance) / error), chance)


class _JointResult(NamedTuple):
    shares: Floats  # (folds, sensors)
    guesses: Ints
    accuracy: float
    z: Floats  # for each sensor: standard errors by which the cost rises when its rows are shuffled


def _together(table: FeatureTable, folds: list[GlvqFold], progress: str) -> _JointResult:
    shares, guesses, harms = zip(*run_all(progress, _fit_together, [(table, fold) for fold in folds]), strict=True)
    truth, harm = _truth(table, folds), np.concatenate(harms)
    z = harm.mean(axis=0) / (harm.std(axis=0) + 1e-12) * np.sqrt(len(table.labels))
    guessed = np.concatenate(guesses)
    return _JointResult(np.array(shares), guessed, _balanced(guessed == truth, truth), z)


def _fit_together(table: FeatureTable, fold: GlvqFold) -> tuple[Floats, Ints, Floats]:
    model, test = fold.fit(table), table.rows(fold.test)
    own = model.classes_ == test.labels[:, None]

    def cost(values: Floats) -> Floats:
        distances = model.distances(values)
        near, far = (np.where(rows, distances, distances.max()).min(axis=1) for rows in (own, ~own))
        return np.asarray(expit(model.steepness * (near - far) / (near + far + 1e-12)))

    shuffled, usual = np.random.default_rng(fold.seed).permutation(test.values), cost(test.values)
    harm = [cost(np.where(np.equal(table.sensor_of, s), shuffled, test.values)) - usual for s in table.sensors]
    return model.contribution_, model.predict(test.values), np.column_stack(harm)


def _needed(table: FeatureTable, folds: list[GlvqFold], ranked: list[str], guesses: Ints) -> tuple[list[str], float]:
    """Drops sensors, the least first, and refits. A low share alone proves nothing: twins split theirs."""
    truth, tested = _truth(table, folds), np.concatenate([fold.test for fold in folds])
    groups = np.zeros_like(truth) if table.groups is None else table.groups[tested]
    needed = [sensor for sensor in ranked if sensor in table.sensor_of]
    best = left = _balanced(guesses == truth, truth)
    steps = np.array_split(needed[::-1], min(len(needed), MAX_REMOVAL_STEPS))
    for number, dropped in enumerate(steps, 1):
        if rest := [sensor for sensor in needed if sensor not in dropped]:
            tasks = [(table.only(rest), fold) for fold in folds]
            correct = np.concatenate(run_all(f"removal {number} of {len(steps)}", _guesses, tasks)) == truth
            # A mean would hide the one fire that only this sensor sees.
            lost, rows = np.bincount(groups, 1.0 * (guesses == truth) - correct), np.bincount(groups)
            harms_a_group = (lost > GROUP_TOLERANCE * rows)[rows >= LEAST_GROUP_ROWS].any()
            if (without := _balanced(correct, truth)) >= best - TOLERANCE and not harms_a_group:
                needed, left, best = rest, without, max(best, without)
    return needed, left


def _guesses(table: FeatureTable, fold: GlvqFold) -> Ints:
    return np.asarray(fold.fit(table).predict(table.values[fold.test]), np.intp)


def _truth(table: FeatureTable, folds: list[GlvqFold]) -> Ints:
    tested: Ints = np.concatenate([fold.test for fold in folds])
    return table.labels[tested]


def _balanced(correct: NDArray[np.bool_], truth: Ints) -> float:
    return float(np.mean([correct[truth == label].mean() for label in np.unique(truth)]))
