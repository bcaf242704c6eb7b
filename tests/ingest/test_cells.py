"""Cells that are read as arrays give what their strings would."""

import csv
import io
import math

from hypothesis import given, settings
from hypothesis import strategies as st

from edge_agent.ingest.cells import Cells, group

NUMBERS = st.floats(allow_nan=False, allow_infinity=False).map(repr) | st.integers(-(10**25), 10**25).map(str)
ODD = st.text("0123456789+-.eE ,;_n\n\0°", max_size=6) | st.sampled_from(["1" * 40, "a" * 300, "a" * 300 + "b", "[1]"])
seeded = settings(derandomize=True, max_examples=200, deadline=None)


@seeded
@given(st.lists(NUMBERS | ODD), st.sampled_from([".", ",", ""]))
def test_a_cell_is_the_number_that_float_reads_or_is_left_for_a_closer_look(strings, mark):
    for string, number in zip(strings, Cells.of(strings).numbers(mark), strict=True):
        is_plain = {*string} & {*"_.,"} <= {mark} and not string.strip().endswith(",")
        assert math.isnan(number) or (is_plain and number == float(string.replace(",", ".")))


@seeded
@given(st.lists(NUMBERS), st.sampled_from(["unavailable", "", "-", "+1", "1-2"]), st.sampled_from(".,"))
def test_an_odd_cell_costs_the_numbers_beside_it_nothing(strings, odd, mark):
    assert Cells.of([odd, *(each.replace(".", mark) for each in strings)]).numbers(mark)[1:].tolist() == [
        *map(float, strings)
    ]


@seeded
@given(st.lists(ODD))
def test_only_equal_cells_share_a_group(strings):
    column = Cells.of(strings := strings * 2)
    firsts, groups = group(len(column), column.signature())
    assert column.at(firsts[groups]).strings() == strings
    assert firsts.tolist() == sorted({*firsts.tolist(), *map(strings.index, strings)})


def test_equal_cells_are_gathered_beside_one_that_is_very_long():
    column = Cells.of(["hall", "hall ", "x" * 100_000, *["hall", "hall "] * 500])
    assert group(len(column), column.signature())[0].tolist() == [0, 1, 2]


@seeded
@given(st.lists(st.lists(st.sampled_from(["", "é", "1", "a b"]), min_size=2, max_size=3)))
def test_lines_are_split_as_the_csv_module_would_or_not_at_all(rows):
    text = "".join(",".join(row) + "\n" for row in rows)
    found = Cells.split(text, ",", 2)
    if rows and all(len(row) == 2 for row in rows):
        assert [found.at(number).strings() for number in range(len(found))] == [*csv.reader(io.StringIO(text))]
    else:
        assert found is None
    assert Cells.split(text + "1,1", ",", 2) is None
