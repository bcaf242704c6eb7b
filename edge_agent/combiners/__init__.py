"""Rules that fuse the decisions of several classifiers. They need NumPy alone.

Decisions have the shape (classifiers, samples, classes), and NaN is an undefined one.

>>> SimpleAverageCombiner().combine([[[0.4, 0.3, 0.3]], [[0.2, 0.45, 0.35]]]).tolist()
[[0, 1, 0]]
"""

from edge_agent.combiners.average import CRSimpleAverageCombiner, SimpleAverageCombiner
from edge_agent.combiners.base import Combiner
from edge_agent.combiners.evidence import DempsterShaferCombiner
from edge_agent.combiners.trained import DecisionTemplatesCombiner, NaiveBayesCombiner
from edge_agent.combiners.votes import BordaCountCombiner, MajorityVoteCombiner, WeightedVoteCombiner

__all__ = [
    "BordaCountCombiner",
    "CRSimpleAverageCombiner",
    "Combiner",
    "DecisionTemplatesCombiner",
    "DempsterShaferCombiner",
    "MajorityVoteCombiner",
    "NaiveBayesCombiner",
    "SimpleAverageCombiner",
    "WeightedVoteCombiner",
]
