from itertools import chain, combinations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.packing import bucket, fill_rows, first_fit


@given(st.lists(st.integers(1, 40), min_size=1, max_size=10))
def test_rows_hold_everything_once_and_the_first_is_as_full_as_can_be(lengths):
    rows = [row.members for row in fill_rows(lengths, [40])]
    assert sorted(chain(*rows)) == list(range(len(lengths)))
    assert all(sum(lengths[index] for index in row) <= 40 for row in rows)

    longest, *others = sorted(lengths, reverse=True)
    totals = [longest + sum(some) for count in range(10) for some in combinations(others, count)]
    assert sum(lengths[index] for index in rows[0]) == max(total for total in totals if total <= 40)


def test_buckets_are_few_and_waste_at_most_a_third():
    assert sorted({bucket(size) for size in range(1, 50)}) == [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]
    assert all(size <= bucket(size) < 1.5 * size for size in range(1, 2000))
    assert [bucket(size, 64) for size in (1, 64, 65, 257)] == [64, 64, 128, 384]


def test_a_row_gets_the_capacity_where_its_tokens_cost_least():
    assert fill_rows([30, 20, 20, 25, 15], [20, 30, 40]) == [(40, [3, 4]), (30, [0]), (20, [1]), (20, [2])]


@given(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 12)), min_size=1, max_size=20).map(np.array))
def test_first_fit_overfills_only_a_bin_of_one_and_passes_over_no_room(sizes):
    bins = first_fit(sizes, [10, 8])
    assert sorted(chain(*bins)) == list(range(len(sizes)))
    assert all(len(own) == 1 or (sizes[own].sum(axis=0) <= [10, 8]).all() for own in bins)
    for earlier, later in combinations(bins, 2):
        assert all((sizes[[*earlier, index]].sum(axis=0) > [10, 8]).any() for index in later)
