"""Weighted Dempster-Shafer fusion, for any number of classes and a whole batch of decisions at once.

Masses have the shape (sources, classes, ...). What a source's masses leave of 1 is its ignorance, m(Θ).

>>> fused = fuse(masses_from([0.97, 0.97, 0.02]))
>>> bool(fused.belief[FIRE] > 0.9)
True
"""

from edge_agent.fusion.evidence import (
    FIRE,
    NO_FIRE,
    Fused,
    combine,
    deng_entropy,
    fuse,
    masses_from,
    source_weights,
)

__all__ = ["FIRE", "NO_FIRE", "Fused", "combine", "deng_entropy", "fuse", "masses_from", "source_weights"]
