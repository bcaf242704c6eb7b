import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold
from support.tables import answer, run, simulated_table, write_table

from edge_agent.analysis.reader import read_table
from edge_agent.analysis.signature import signature
from edge_agent.errors import InputError
from edge_agent.evaluation.folds import splits

QUICKLY = {"sensors": ["--repeats", 1], "advise": ["--measure", "--repeats", 1, "--trees", 1, "--jobs", 1]}


def lines(header, row, rows=30):
    return "\n".join([header, *(row(number) for number in range(rows))])


@pytest.mark.parametrize("command", ["sensors", "advise"])
@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (lines("a.x,label", lambda n: f"{n},fire"), "only one class"),
        (lines("a.x,label", lambda n: f"{n},{n % 2}", 6), "too few rows"),
        (lines("a.x,label", lambda n: f"{n},{n}"), "not a measurement"),
        (lines("a.x,label", lambda n: f"{n},{n}", 300), "300 different labels"),
        ("a.x,label\n", "too few rows"),
        (lines("a.x,b.x,label", lambda n: f"1,,{n % 2}"), "constant or empty"),
        (lines("x,y,label", lambda n: f"{n},1,{n % 2}"), "<sensor>.<feature>"),
        (lines("a.x,class", lambda n: f"{n},{n % 2}"), "`label` column"),
        (lines("a.x,label", lambda n: f"hot,{n % 2}"), "'hot' in column a.x"),
        (lines("a.x,label,group", lambda n: f"{n},{n % 2},one"), "too few groups"),
        (lines("a.x,label,group", lambda n: f"{n},{n % 2},{n or ''}"), "no group"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_an_unusable_table_gets_its_cause_named(tmp_path, command, text, cause):
    (tmp_path / "t.csv").write_text(text)
    result = run(command, tmp_path / "t.csv")
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize("command", ["sensors", "advise"])
def test_an_awkward_table_gets_a_result_with_notes(tmp_path, command):
    def row(n):
        label = "rare" if n == 3 else "" if n == 4 else "lone" if n > 26 else n % 2
        return f"{n},{n % 2 + n / 100 if n % 5 else 'NA'},5,{'inf' if n == 1 else ''},{label},{n // 15}"

    (tmp_path / "t.csv").write_text(lines("time,a.x,a.y,b.x,label,group", row))
    notes = " ".join(answer(command, tmp_path / "t.csv", *QUICKLY[command])["notes"])
    for told in "time", "1 rows that have no label", "rare", "a.y, b.x", "6 missing values", "one group only":
        assert told in notes


def test_a_table_as_a_spreadsheet_saves_it_reads_the_same(tmp_path):
    clean = write_table(tmp_path / "clean.csv", simulated_table(20))
    header, *rows = clean.read_text().replace(",", ";").splitlines()
    text = "\r\n".join(["Trial 4", "", header.replace("label", " Label"), *rows, ";;;"])
    (tmp_path / "saved.csv").write_text(text.replace(".", ",").replace(",f", ".f"), encoding="utf-8-sig")
    saved, expected = read_table(tmp_path / "saved.csv"), read_table(clean)
    np.testing.assert_array_equal(saved.values, expected.values)
    assert (saved.columns, saved.labels.tolist()) == (expected.columns, expected.labels.tolist())


def test_labels_that_differ_in_case_or_padding_are_one_class(tmp_path):
    (tmp_path / "t.csv").write_text("a.x,label\n1,Fire\n2,fire \n3,quiet\n")
    assert read_table(tmp_path / "t.csv").classes == ("Fire", "quiet")


@settings(max_examples=60)
@given(st.lists(st.tuples(*[st.sampled_from(["", "1", "-2.5", "nan", "1e308", "-1e308", "0"])] * 3), min_size=14))
def test_any_table_gives_a_finite_signature_or_an_input_error(tmp_path, rows):
    (tmp_path / "t.csv").write_text("\n".join(["a.x,b.x,label", *(f"{a},{b},{len(c) % 2}" for a, b, c in rows)]))
    with contextlib.suppress(InputError):
        assert np.isfinite(signature(read_table(tmp_path / "t.csv").usable())).all()


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 6)), min_size=2), st.booleans())
def test_splits_test_each_row_once_and_never_part_a_group(rows, grouped):
    labels, groups = np.array(rows).T
    folds = list(splits(labels, groups if grouped else None, 0))
    assert sorted(np.concatenate([test for _, test in folds])) == list(range(len(rows)))
    for train, test in folds:
        assert not set(groups[train] if grouped else train) & set(groups[test] if grouped else test)


def test_unstratified_splits_are_those_that_the_shipped_models_were_measured_on():
    groups = np.random.default_rng(0).integers(0, 23, 200)
    ours = splits(np.zeros(200), groups, seed=4, folds=5, stratify=False)
    theirs = GroupKFold(5, shuffle=True, random_state=4).split(groups, groups=groups)
    assert [test.tolist() for _, test in ours] == [test.tolist() for _, test in theirs]
