"""Adapts one kind's model to a site, starting from what the current model knows."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.evaluation.cases import Case
from edge_agent.inference.model import Model
from edge_agent.readings import Kind
from edge_agent.training import scalar
from edge_agent.training.labels import FIRE, Examples, examples_from
from edge_agent.training.scalar import TrainingRows

Progress = Callable[[str], None]

REHEARSALS = 3  # rows labelled by the current model, for each simulated row
SITE_SHARE = 1.0  # the most rows that come from the site, for each simulated row
SITE_DRAWS = 8  # how often a small site's recordings are drawn from


class Confusion(NamedTuple):
    """Single rows or pictures, judged at p > 0.5."""

    fires: int = 0
    found: int = 0
    quiet: int = 0
    mistaken: int = 0

    @classmethod
    def of(cls, labels: NDArray[np.bool_], guesses: NDArray[np.bool_]) -> "Confusion":
        return cls(*(int(rows.sum()) for rows in (labels, labels & guesses, ~labels, ~labels & guesses)))

    def plus(self, other: "Confusion") -> "Confusion":
        return Confusion(*(a + b for a, b in zip(self, other, strict=True)))

    @property
    def recall(self) -> float | None:
        return self.found / self.fires if self.fires else None

    @property
    def false_share(self) -> float | None:
        return self.mistaken / self.quiet if self.quiet else None

    @property
    def balanced_accuracy(self) -> float | None:
        return None if self.recall is None or self.false_share is None else (self.recall + 1 - self.false_share) / 2


class Learner(ABC):
    """Examples come in groups, such as recordings, which stay on one side of any split."""

    def __init__(self, kind: Kind, current: Model) -> None:
        self.kind, self.current = kind, current

    @property
    def may_wait(self) -> bool:
        """It ends a false fire at the price that a fire which begins alike waits for the alarm levels."""
        return False

    @property
    @abstractmethod
    def groups(self) -> dict[str, float]:
        """Each group's share of examples that are fire."""

    @abstractmethod
    def fit(self, folder: Path, version: int, without: Collection[str] = (), performance: float | None = None) -> Model:
        """Fit, check the ONNX export against the fitted model, and write it into the folder."""

    @abstractmethod
    def tally(self, model: Model, groups: Collection[str]) -> Confusion: ...

    def objections(self, candidate: Confusion, current: Confusion) -> list[str]:
        """Reasons against the candidate from left-out examples alone."""
        return []


def examples_of(cases: Sequence[Case], progress: Progress) -> list[Examples]:
    examples = []
    for number, case in enumerate(cases, 1):
        progress(f"[{number}/{len(cases)}] reading {case.name}")
        examples += examples_from(case)
    return [example for example in examples if len(example.labels)]


class ScalarLearner(Learner):
    """A site has few fires or none, so its rows are mixed with simulated ones and with the current model's answers."""

    def __init__(self, kind: Kind, examples: Sequence[Examples], current: Model) -> None:
        super().__init__(kind, current)
        self._examples = [_without_faults(example) for example in examples if example.kind == kind]

    @property
    def groups(self) -> dict[str, float]:
        return {e.group: float(np.mean(e.labels == FIRE)) for e in self._examples if len(e.labels)}

    def fit(self, folder: Path, version: int, without: Collection[str] = (), performance: float | None = None) -> Model:
        parts = [self._known]
        if examples := [example for example in self._examples if example.group not in without]:
            drawn = TrainingRows.joined([scalar.sample(examples, self.kind, seed) for seed in range(SITE_DRAWS)])
            most = int(len(self._known.labels) / (1 + REHEARSALS) * SITE_SHARE)
            kept = np.random.default_rng(0).permutation(len(drawn.labels))[:most]
            parts.append(drawn.take(kept))
        performance = self.current.manifest.performance if performance is None else performance
        return scalar.write(self.kind, TrainingRows.joined(parts), folder, version, performance)

    def tally(self, model: Model, groups: Collection[str]) -> Confusion:
        examples = [example for example in self._examples if example.group in groups and len(example.labels)]
        if not examples:
            return Confusion()
        rows = scalar.sample(examples, self.kind)
        return Confusion.of(rows.labels == FIRE, model.p_fire(rows.features) > 0.5)

    @cached_property
    def _known(self) -> TrainingRows:
        """The data that the current model came from is not at hand, so it is asked about varied simulated rows."""
        rng = np.random.default_rng(0)
        simulated = scalar.sample(scalar.simulated_examples(), self.kind)
        varied = np.tile(simulated.features, (REHEARSALS, 1))
        varied *= rng.lognormal(0, 0.3, (len(varied), 1)).astype(np.float32)
        answers = (rng.random(len(varied)) < self.current.p_fire(varied)).astype(np.int8)
        return TrainingRows.joined([simulated, TrainingRows(varied, answers, np.tile(simulated.groups, REHEARSALS))])


def _without_faults(example: Examples) -> Examples:
    """A sensor past its alarm level with no fire is broken or fouled. No model may learn that this is harmless."""
    kept = (example.labels == FIRE) | (example.features[:, 0] < 1)
    return Examples(example.kind, example.group, example.features[kept], example.labels[kept])
