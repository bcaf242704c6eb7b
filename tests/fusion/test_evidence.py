import doctest
import functools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyds import MassFunction

import edge_agent.fusion
from edge_agent.fusion import FIRE, combine, deng_entropy, fuse, masses_from, source_weights


@st.composite
def mass_sets(draw):
    """(sources, classes), with some mass always left on Θ and some classes given none."""
    sources, classes = draw(st.integers(1, 6)), draw(st.integers(2, 4))
    parts = np.array(draw(st.lists(st.integers(0, 1000), min_size=sources * classes, max_size=sources * classes)))
    rest = np.array(draw(st.lists(st.integers(1, 1000), min_size=sources, max_size=sources)))
    parts = parts.reshape(sources, classes)
    return parts / (parts.sum(axis=1) + rest)[:, None]


def as_oracle(masses):
    frame = "abcd"[: len(masses)]
    return MassFunction({**dict(zip(frame, masses.tolist(), strict=True)), frame: 1 - float(masses.sum())})


@given(mass_sets())
def test_dempsters_rule_agrees_with_an_independent_library(masses):
    sources = [as_oracle(source) for source in masses]
    expected = functools.reduce(MassFunction.combine_conjunctive, sources)
    unnormalised = functools.reduce(lambda a, b: a.combine_conjunctive(b, normalization=False), sources)
    fused = combine(masses)
    for place, name in enumerate("abcd"[: masses.shape[1]]):
        assert fused.belief[place] == pytest.approx(expected.bel({name}), abs=1e-9)
        assert fused.plausibility[place] == pytest.approx(expected.pl({name}), abs=1e-9)
    assert fused.conflict == pytest.approx(unnormalised[frozenset()], abs=1e-9)


@given(mass_sets())
def test_fused_masses_sum_to_one(masses):
    fused = fuse(masses)
    assert fused.belief.min() >= 0
    assert fused.belief.sum() + fused.ignorance == pytest.approx(1, abs=1e-9)


@given(mass_sets(), st.randoms(use_true_random=False))
def test_the_order_of_sources_does_not_matter(masses, random):
    order = random.sample(range(len(masses)), len(masses))
    assert fuse(masses[order]).belief == pytest.approx(fuse(masses).belief, abs=1e-9)


@given(mass_sets())
def test_an_ignorant_source_changes_nothing(masses):
    with_ignorant = np.vstack([masses, np.zeros(masses.shape[1])])
    assert fuse(with_ignorant).belief == pytest.approx(fuse(masses).belief, abs=1e-12)


def test_a_batch_gives_what_its_rows_give_alone():
    masses = masses_from(np.random.default_rng(0).random((5, 40)))
    alone = np.array([fuse(masses[..., row]).belief for row in range(40)]).T
    assert fuse(masses).belief == pytest.approx(alone, abs=1e-12)


@pytest.mark.parametrize(("alarmed", "belief"), [(0, 0.01), (1, 0.43), (2, 0.93), (3, 1.0)])
def test_two_alarmed_kinds_outweigh_three_quiet_ones(alarmed, belief):
    fused = fuse(masses_from([0.97] * alarmed + [0.02] * (5 - alarmed)))
    assert fused.belief[FIRE] == pytest.approx(belief, abs=0.005)


def test_one_source_that_says_zero_cannot_veto_the_rest():
    assert fuse(masses_from([0.95] * 4 + [0.0])).belief[FIRE] > 0.99


def test_deng_entropy_charges_for_ignorance():
    assert deng_entropy([[0.0, 0.0], [0.5, 0.5], [1.0, 0.0]]) == pytest.approx([math.log2(3), 1, 0])


def test_the_source_that_disagrees_is_discounted_by_its_hellinger_distance():
    weights = source_weights([[1.0, 0], [1.0, 0], [0, 1.0]], hellinger=1, deng=0)
    assert weights == pytest.approx([1, 1, 1.5 / 2])


def test_total_contradiction_gives_conflict_and_no_nan():
    fused = combine([[1.0, 0], [0, 1.0]])
    assert (fused.conflict, fused.belief.tolist()) == (1, [0, 0])


@pytest.mark.parametrize("masses", [[0.5, 0.5], [[0.7, 0.7]], [[-0.1, 0.2]], [[math.nan, 0.2]]])
def test_impossible_masses_are_refused(masses):
    with pytest.raises(ValueError, match="masses"):
        fuse(masses)


def test_the_documented_example_holds():
    assert doctest.testmod(edge_agent.fusion) == (0, 2)
