"""Times the combiners beside pusion's, in one process, and counts the rows on which they agree.

    PYTHONPATH=. .tools/oracles/bin/python benchmarks/combiners.py

docs/combiners.md says how to make that environment. Times are the least CPU time of several runs.
"""

import importlib
import os
import sys
import time
import timeit
import types

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from edge_agent import combiners

sys.modules["torchmetrics"] = types.ModuleType("torchmetrics")  # pusion imports it, and never uses it here
pusion = importlib.import_module("pusion")
pusion.CRSimpleAverageCombiner = pusion.core.simple_average_combiner.CRSimpleAverageCombiner


def timed(work):
    """Its result, and its least time in milliseconds."""
    start = time.process_time()
    result, first = work(), time.process_time() - start
    again = timeit.repeat(work, timer=time.process_time, number=1, repeat=int(min(50, 0.5 / max(first, 1e-3))))
    return result, 1000 * min([first, *again])


def cases(sources, samples, classes):
    """(name, pusion's work, our work)."""
    rng = np.random.default_rng(0)
    truth = np.eye(classes)[rng.integers(classes, size=samples)]
    odds = np.exp(rng.normal(size=(sources, samples, classes)) + truth * np.linspace(1, 2, sources)[:, None, None])
    soft = odds / odds.sum(axis=2, keepdims=True)
    crisp = np.eye(classes)[soft.argmax(axis=2)]
    coverage = [[c for c in range(classes) if source % 2 or c != source % classes] for source in range(sources)]
    parts = [np.ascontiguousarray(output[:, known]) for output, known in zip(soft, coverage, strict=True)]

    def run(kind, decisions, trained=False):
        def work():
            combiner = kind()
            if decisions is parts:
                combiner.set_coverage(coverage)
            if trained:
                combiner.train(decisions, truth)
            return combiner.combine(decisions)

        return work

    yield "average, against the bare mean", lambda: np.mean(soft, axis=0), run(combiners.SimpleAverageCombiner, soft)
    for name, theirs, ours, decisions, trained in [
        ("average", "SimpleAverage", "SimpleAverage", soft, False),
        ("coverage average", "CRSimpleAverage", "CRSimpleAverage", parts, False),
        ("majority vote", "MacroMajorityVote", "MajorityVote", crisp, False),
        ("Borda count", "BordaCount", "BordaCount", soft, False),
        ("weighted vote, trained", "WeightedVoting", "WeightedVote", crisp, True),
        ("naive Bayes, trained", "NaiveBayes", "NaiveBayes", crisp, True),
        ("decision templates, trained", "DecisionTemplates", "DecisionTemplates", soft, True),
    ]:
        kinds = getattr(pusion, f"{theirs}Combiner"), getattr(combiners, f"{ours}Combiner")
        yield name, *(run(kind, decisions, trained) for kind in kinds)
    # pusion's is another method, and takes minutes, so it gets a few of the rows and its time is scaled.
    few, theirs = samples // 500, pusion.DempsterShaferCombiner()
    theirs.train(soft[:, :few], truth[:few])
    yield (
        "Dempster-Shafer (scaled)",
        lambda: theirs.combine(soft[:, :few]),
        run(combiners.DempsterShaferCombiner, soft, True),
    )


for shape in (5, 100_000, 2), (5, 20_000, 10):
    print(f"\n{shape!s:32}pusion ms   ours ms  speed-up  agree where pusion gives one class")
    for name, theirs, ours in cases(*shape):
        (expected, slow), (found, quick) = timed(theirs), timed(ours)
        decided, agree = (expected == 1).sum(axis=1) == 1, ""
        if len(expected) < len(found):
            slow *= len(found) / len(expected)
        elif decided.any():
            agree = f"{(found == expected)[decided].all(axis=1).mean():.2%}"
        print(f"{name:32}{slow:9.2f} {quick:9.2f} {slow / quick:8.2f}×  {agree}")
