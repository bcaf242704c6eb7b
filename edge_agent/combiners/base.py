"""What every combiner shares: input checks, coverage, and the step from support to crisp decisions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from edge_agent.combiners.arrays import UNDECIDED, Floats, Ints, best_class, one_hot, votes_of

# A tensor (classifiers, samples, classes) or, once a coverage is set, a matrix (samples, its classes) per classifier.
Decisions: TypeAlias = Any


@dataclass(eq=False)
class Combiner(ABC):
    """A sample gets its best class, the first on a tie, or with `multilabel` every class from 0.5 up."""

    multilabel: bool = False
    coverage: list[list[int]] | None = None

    def set_coverage(self, coverage: Sequence[Sequence[int]]) -> Self:
        """For each classifier, the class that each of its columns stands for. The rest are undefined for it."""
        self.coverage = [list(classes) for classes in coverage]
        self._covered_classes()
        return self

    def support(self, decisions: Decisions) -> Floats:
        """The fused support, of shape (samples, classes). NaN where no classifier defines it."""
        return self._support(self._tensor(decisions))

    def combine(self, decision_tensor: Decisions) -> Ints:
        """Crisp assignments, of shape (samples, classes). A sample on which no classifier speaks gets no class."""
        support = self.support(decision_tensor)
        if self.multilabel:
            return self._holds(support).astype(np.intp)
        return one_hot(best_class(support), support.shape[1])

    def predict(self, decisions: Decisions) -> Ints:
        """The class of each sample, or -1 for none. For multilabel input, the same as `combine`."""
        return self.combine(decisions) if self.multilabel else best_class(self.support(decisions))

    def fit(self, decisions: Decisions, y: ArrayLike) -> Self:
        """Learn from true classes, given as indices (samples) or as assignments (samples, classes)."""
        tensor = self._tensor(decisions)
        self._fit(tensor, self._truth(y, *tensor.shape[1:]))
        self.n_classifiers_, _, self.n_classes_ = tensor.shape
        return self

    train = fit

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        if unknown := params.keys() - self.get_params().keys():
            raise ValueError(f"{type(self).__name__} has no parameter {', '.join(sorted(unknown))}")
        vars(self).update(params)
        return self

    @abstractmethod
    def _support(self, tensor: Floats) -> Floats: ...

    def _fit(self, tensor: Floats, truth: Ints) -> None:  # noqa: B027 (a fixed rule learns nothing)
        """`truth` is (samples) for multiclass and (samples, classes) for multilabel."""

    def _holds(self, support: Floats) -> np.typing.NDArray[np.bool_]:
        return support >= 0.5

    def _require_fit(self, tensor: Floats) -> None:
        if not hasattr(self, "n_classes_"):
            raise ValueError(f"{type(self).__name__} learns from examples: call fit first")
        if (self.n_classifiers_, self.n_classes_) != (tensor.shape[0], tensor.shape[2]):
            raise ValueError(
                f"fitted on {self.n_classifiers_} classifiers and {self.n_classes_} classes, "
                f"but given {tensor.shape[0]} and {tensor.shape[2]}"
            )

    def _tensor(self, decisions: Decisions) -> Floats:
        if self.coverage is not None:
            outputs = self._covered_outputs(decisions)
            tensor = np.full((len(outputs), len(outputs[0]), self._covered_classes()), np.nan)
            for plane, classes, output in zip(tensor, self.coverage, outputs, strict=True):
                plane[:, classes] = output
            return tensor
        if isinstance(decisions, list | tuple) and len({np.shape(output) for output in decisions}) > 1:
            raise ValueError("the classifiers' outputs differ in shape: if they cover other classes, call set_coverage")
        tensor = np.asarray(decisions, float)
        if tensor.ndim != 3 or not tensor.shape[0] or not tensor.shape[2]:
            raise ValueError(f"decisions have the shape (classifiers, samples, classes), not {tensor.shape}")
        return tensor

    def _covered_classes(self) -> int:
        if not self.coverage:
            raise ValueError("there is no coverage: call set_coverage with the classes of each classifier")
        for number, classes in enumerate(self.coverage):
            indices = all(isinstance(index, int | np.integer) and index >= 0 for index in classes)
            if not len(classes) or not indices or len(set(classes)) < len(classes):
                raise ValueError(f"coverage of classifier {number} must be distinct class indices, not {classes}")
        return int(max(map(max, self.coverage))) + 1

    def _covered_outputs(self, decisions: Decisions) -> list[Floats]:
        outputs, coverage = [np.asarray(output, float) for output in decisions], self.coverage or []
        if len(outputs) != len(coverage):
            raise ValueError(f"the coverage is for {len(coverage)} classifiers, but there are {len(outputs)} outputs")
        for number, (output, classes) in enumerate(zip(outputs, coverage, strict=True)):
            if output.shape != (expected := (*outputs[0].shape[:1], len(classes))):
                raise ValueError(f"by the coverage, output {number} has the shape {expected}, not {output.shape}")
        return outputs

    def _truth(self, y: ArrayLike, samples: int, classes: int) -> Ints:
        truth = np.asarray(y)
        if not samples:
            raise ValueError("there is no sample to learn from")
        if truth.shape == (samples, classes) and ((truth == 0) | (truth == 1)).all():
            if self.multilabel:
                return truth.astype(np.intp)
            chosen = votes_of(truth.astype(float))
            if np.count_nonzero(truth) == samples and chosen.min() != UNDECIDED:
                return chosen
            raise ValueError("a sample has no true class or several: for multilabel input, pass multilabel=True")
        if self.multilabel or truth.shape != (samples,) or not np.isin(truth, np.arange(classes)).all():
            indices = "" if self.multilabel else f", or {samples} class indices below {classes}"
            raise ValueError(f"the truth is a matrix of 0 and 1 with the shape {(samples, classes)}{indices}")
        return truth.astype(np.intp)
