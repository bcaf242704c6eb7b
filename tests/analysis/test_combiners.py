import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from sklearn.base import clone
from support.tables import ask_oracle

from edge_agent import fusion
from edge_agent.combiners import (
    BordaCountCombiner,
    CRSimpleAverageCombiner,
    DecisionTemplatesCombiner,
    DempsterShaferCombiner,
    MajorityVoteCombiner,
    NaiveBayesCombiner,
    SimpleAverageCombiner,
    WeightedVoteCombiner,
)

NAN = np.nan
TRAINED = [WeightedVoteCombiner, NaiveBayesCombiner, DecisionTemplatesCombiner]
MULTILABEL = [SimpleAverageCombiner, MajorityVoteCombiner, DempsterShaferCombiner, *TRAINED]
ALL = [*MULTILABEL, BordaCountCombiner]


def ensemble(classes=4, samples=300, sources=5):
    rng = np.random.default_rng(0)
    truth = np.eye(classes, dtype=int)[rng.integers(classes, size=samples)]
    odds = np.exp(rng.normal(size=(sources, samples, classes)) + truth * np.linspace(1, 2, sources)[:, None, None])
    return odds / odds.sum(axis=2, keepdims=True), truth


def labelled_ensemble():
    rng = np.random.default_rng(1)
    truth = rng.integers(2, size=(300, 3))
    return (truth * 0.35 + rng.random((5, 300, 3)) * 0.65), truth


def test_the_average_picks_a_class_even_when_none_reaches_a_half():
    decisions = np.array([[[0.4, 0.3, 0.3]], [[0.2, 0.45, 0.35]]])
    assert SimpleAverageCombiner().combine(decisions).tolist() == [[0, 1, 0]]
    assert SimpleAverageCombiner(multilabel=True).combine(decisions).tolist() == [[0, 0, 0]]


def test_an_uncovered_class_is_never_chosen_and_a_covered_one_is_averaged_over_those_that_know_it():
    combiner = CRSimpleAverageCombiner().set_coverage([[3, 0], [0]])
    outputs = [np.array([[0.6, 0.4], [0.0, 0.0]]), np.array([[0.7], [NAN]])]
    np.testing.assert_allclose(combiner.support(outputs), [[0.55, NAN, NAN, 0.6], [0, NAN, NAN, 0]])
    assert combiner.combine(outputs).tolist() == [[0, 0, 0, 1], [1, 0, 0, 0]]


@settings(max_examples=100)
@given(
    arrays(float, array_shapes(min_dims=3, max_dims=3, max_side=4), elements=st.sampled_from([0, 0.25, 0.5, 1, NAN])),
    st.booleans(),
)
def test_both_averages_equal_the_masked_mean(tensor, multilabel):
    mean = np.ma.masked_invalid(tensor).mean(axis=0).filled(-1)
    best = np.eye(mean.shape[1])[mean.argmax(axis=1)] * (mean.max(axis=1, keepdims=True) >= 0)
    covering = CRSimpleAverageCombiner(multilabel).set_coverage([range(tensor.shape[2])] * len(tensor))
    for combiner in SimpleAverageCombiner(multilabel), covering:
        np.testing.assert_array_equal(combiner.combine(list(tensor)), mean >= 0.5 if multilabel else best)


@pytest.mark.parametrize(("samples", "classes"), [(0, 3), (40_000, 2), (8_000, 10), (1_000, 300)])
def test_the_average_is_right_across_blocks(samples, classes):
    tensor = np.random.default_rng(0).random((2, samples, classes))
    expected = np.eye(classes)[tensor.mean(axis=0).argmax(axis=1)]
    np.testing.assert_array_equal(SimpleAverageCombiner().combine(tensor), expected)


@pytest.mark.parametrize("kind", ALL)
def test_fusing_beats_the_best_member(kind):
    soft, truth = ensemble()
    best = (soft.argmax(axis=2) == truth.argmax(axis=1)).mean(axis=1).max()
    assert (kind().fit(soft, truth).predict(soft) == truth.argmax(axis=1)).mean() > best


@pytest.mark.parametrize("kind", MULTILABEL)
def test_fusing_labels_beats_the_best_member(kind):
    soft, truth = labelled_ensemble()
    best = ((soft >= 0.5) == truth).mean(axis=(1, 2)).max()
    assert (kind(multilabel=True).fit(soft, truth).combine(soft) == truth).mean() > best + 0.05


@pytest.mark.parametrize(("kind", "multilabel"), [(k, False) for k in ALL] + [(k, True) for k in MULTILABEL])
def test_an_undefined_classifier_counts_as_absent_and_an_undefined_sample_gets_no_class(kind, multilabel):
    soft, truth = labelled_ensemble() if multilabel else ensemble()
    padded = np.concatenate([soft, np.full_like(soft[:1], NAN)])
    expected = kind(multilabel).fit(soft, truth).support(soft)
    combiner = kind(multilabel).fit(padded, truth)
    np.testing.assert_allclose(combiner.support(padded), expected, atol=1e-12)
    padded[:, 0] = NAN
    assert not combiner.combine(padded)[0].any()
    assert combiner.combine(padded[:, :0]).shape == (0, truth.shape[1])


@pytest.mark.parametrize("kind", ALL)
def test_every_combiner_takes_a_coverage_and_can_be_cloned(kind):
    soft, truth = ensemble()
    coverage = [[0, 1, 2], [1, 2, 3], [3, 0], [0, 1, 2, 3], [2, 1, 0, 3]]
    outputs = [output[:, classes] for output, classes in zip(soft, coverage, strict=True)]
    combiner = clone(kind().set_coverage(coverage)).fit(outputs, truth.argmax(axis=1))
    assert (combiner.combine(outputs) == truth).all(axis=1).mean() > 0.8


def test_a_classifier_that_supports_no_class_abstains():
    assert MajorityVoteCombiner().combine([[[0, 0]], [[0, 0]], [[0, 1]]]).tolist() == [[0, 1]]


def test_dempster_shafer_is_the_daemons_fusion():
    soft, _ = ensemble(classes=5, samples=3000)
    fused = fusion.fuse(0.9 * soft.transpose(0, 2, 1))
    np.testing.assert_allclose(DempsterShaferCombiner().support(soft), (fused.belief + fused.ignorance / 5).T)


@pytest.mark.parametrize(
    ("work", "cause"),
    [
        (lambda: SimpleAverageCombiner().combine(np.ones((3, 2))), "shape"),
        (lambda: SimpleAverageCombiner().combine([np.ones((3, 2)), np.ones((3, 1))]), "set_coverage"),
        (lambda: SimpleAverageCombiner().combine([[[np.inf, 0]]]), "infinite"),
        (lambda: CRSimpleAverageCombiner().combine([np.ones((3, 2))]), "set_coverage"),
        (lambda: CRSimpleAverageCombiner().set_coverage([[0, 0]]), "distinct"),
        (lambda: CRSimpleAverageCombiner().set_coverage([[0, 1]]).combine([np.ones((3, 3))]), "by the coverage"),
        (lambda: NaiveBayesCombiner().combine(np.ones((1, 3, 2))), "call fit"),
        (lambda: NaiveBayesCombiner().fit(np.ones((1, 1, 2)), [[1, 1]]), "multilabel=True"),
        (lambda: WeightedVoteCombiner().fit(np.ones((1, 1, 2)), [0]).combine(np.ones((2, 1, 2))), "fitted on 1"),
        (lambda: BordaCountCombiner(multilabel=True).combine(np.ones((1, 1, 2))), "no multilabel"),
        (lambda: DempsterShaferCombiner().combine([[[2, 0]]]), "from 0 to 1"),
    ],
)
def test_misuse_gets_a_message_that_names_it(work, cause):
    with pytest.raises(ValueError, match=cause):
        work()


def test_the_combiners_need_numpy_alone():
    check = "import sys, edge_agent.combiners; assert not {'sklearn', 'scipy', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


PUSION = """
import pusion
from pusion.core.simple_average_combiner import CRSimpleAverageCombiner
for name, key, truth in CASES:
    combiner = getattr(pusion, name + "Combiner")()
    if truth:
        combiner.train(given[key], given[truth])
    found[name + key] = combiner.combine(given[key])
combiner = CRSimpleAverageCombiner()
combiner.set_coverage(COVERAGE)
found["covered"] = combiner.combine([output[:, known] for output, known in zip(given["labels"], COVERAGE)])
"""


def test_we_agree_with_pusion_wherever_it_gives_an_answer(tmp_path):
    (soft, truth), (labels, label_truth) = ensemble(), labelled_ensemble()
    data = {"soft": soft, "crisp": np.eye(4)[soft.argmax(axis=2)], "truth": truth}
    data |= {"labels": labels, "crisp_labels": labels.round(), "label_truth": label_truth}
    cases = {
        ("SimpleAverage", "soft", ""): SimpleAverageCombiner,
        ("SimpleAverage", "labels", ""): SimpleAverageCombiner,
        ("MicroMajorityVote", "crisp", ""): MajorityVoteCombiner,
        ("MicroMajorityVote", "crisp_labels", ""): MajorityVoteCombiner,
        ("BordaCount", "soft", ""): BordaCountCombiner,
        ("WeightedVoting", "crisp", "truth"): WeightedVoteCombiner,
        ("NaiveBayes", "crisp", "truth"): NaiveBayesCombiner,
        ("DecisionTemplates", "soft", "truth"): DecisionTemplatesCombiner,
        ("DecisionTemplates", "labels", "label_truth"): DecisionTemplatesCombiner,
    }
    coverage = [[0, 1], [2, 1], [0], [0, 1, 2], [2]]
    theirs = ask_oracle(f"CASES, COVERAGE = {list(cases)}, {coverage}\n{PUSION}", tmp_path, **data)
    for (name, key, truth_key), kind in cases.items():
        combiner, expected = kind(multilabel="labels" in key), theirs[name + key]
        if truth_key:
            combiner.train(data[key], data[truth_key])
        answered = expected.any(axis=1) | combiner.multilabel
        assert answered.mean() > 0.3
        np.testing.assert_array_equal(combiner.combine(data[key])[answered], expected[answered], err_msg=name)
    outputs = [output[:, known] for output, known in zip(labels, coverage, strict=True)]
    np.testing.assert_array_equal(CRSimpleAverageCombiner(True, coverage).combine(outputs), theirs["covered"])


def test_the_averages_take_their_input_by_the_names_that_pusion_documents():
    outputs = [np.array([[0.3, 0.7]]), np.array([[0.2, 0.8]])]
    assert SimpleAverageCombiner().combine(decision_tensor=np.array(outputs)).tolist() == [[0, 1]]
    partial = CRSimpleAverageCombiner().set_coverage([[0, 1], [1, 2]])
    assert partial.combine(decision_outputs=outputs).tolist() == [[0, 0, 1]]
