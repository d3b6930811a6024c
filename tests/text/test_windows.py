from itertools import accumulate

from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.windows import cut_between, cut_windows


@given(st.integers(0, 400), st.integers(1, 50), st.data())
def test_every_token_lands_in_a_window_and_is_owned_once(length, size, data):
    overlap = data.draw(st.integers(0, size - 1))
    longest = data.draw(st.integers(1, overlap + 1))
    windows = cut_windows(length, size, overlap, longest)

    assert [token for w in windows for token in range(w.own_start, w.own_stop)] == list(range(length))
    for window in windows:
        assert window.start <= window.own_start <= window.own_stop <= window.stop <= window.start + size
        assert min(window.own_stop - 1 + longest, length) <= window.stop, "an owned span is cut off"


def test_ownership_changes_in_the_middle_of_the_overlap():
    assert cut_windows(16, 10, 4, 2) == [(0, 10, 0, 8), (6, 16, 8, 16)]


@given(st.lists(st.integers(0, 30), max_size=20), st.integers(1, 20))
def test_cuts_keep_every_token_and_split_only_spans_that_cannot_fit(lengths, size):
    cuts = cut_between(lengths, size)
    assert [token for cut in cuts for token in range(cut.start, cut.stop)] == list(range(sum(lengths)))
    assert all(cut.stop - cut.start <= size for cut in cuts)
    for end, length in zip(accumulate(lengths), lengths, strict=True):
        assert length > size or not any(end - length < cut.start < end for cut in cuts)
