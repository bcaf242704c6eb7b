"""The reject option: a row whose relative margin is under θ gets no answer."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edge_agent.combiners.arrays import Floats, Ints, ratio

THETAS = np.arange(81) / 100
REJECT_COST = 0.25  # of giving no answer, where a wrong one costs 1


@dataclass(frozen=True)
class RejectCurve:
    """One entry per θ in THETAS."""

    true_rejects: Ints  # rows that would have been classified wrongly
    wrong_rejects: Ints  # rows that would have been right
    kept: Floats  # the share of rows that still get an answer
    accuracy: Floats  # on those; NaN if there is none
    theta: float  # the one with the least cost

    @classmethod
    def of(cls, certainty: Floats, correct: NDArray[np.bool_]) -> "RejectCurve":
        true, wrong = (np.searchsorted(np.sort(certainty[rows]), THETAS) for rows in (~correct, correct))
        answered = len(correct) - true - wrong
        saving = (1 - REJECT_COST) * true - REJECT_COST * wrong
        accuracy = ratio(correct.sum() - wrong.astype(float), answered)
        return cls(true, wrong, answered / len(correct), accuracy, float(THETAS[saving.argmax()]))
