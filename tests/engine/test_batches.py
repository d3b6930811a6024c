from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.backbones.tokenizer import Tokens
from jaxdial.engine.batches import devices_of, most_sequences, own_packs, shared_packs, stack_calls

LENGTHS = st.integers(1, 100) | st.just(1)


@given(st.lists(st.lists(LENGTHS, min_size=1, max_size=4) | st.just([1]), max_size=60))
def test_each_group_is_laid_out_whole_and_once(lengths):
    groups = [
        SimpleNamespace(number=number, sequences=[Tokens(np.arange(n) + number, np.zeros(n)) for n in group])
        for number, group in enumerate(lengths)
    ]
    single = [group for group in groups if len(group.sequences) == 1]
    packs = shared_packs(single, 100) + own_packs([x for x in groups if len(x.sequences) > 1], 100)
    assert sorted(group.number for pack in packs for group in pack.groups) == list(range(len(groups)))
    for pack in packs:
        arrays = pack.tokens()
        assert len(pack.sequences) <= most_sequences(pack.shape[0])
        for segment, sequence in enumerate(pack.sequences, start=1):
            member = arrays["segments"] == segment
            assert arrays["ids"][member].tolist() == sequence.ids.tolist()
            assert member.any(axis=1).sum() == 1, "a sequence crosses rows"


def test_calls_keep_the_order_pad_with_zeros_and_never_mix_row_lengths():
    packs = [{"ids": np.full((rows, length), rows)} for rows, length in [(2, 1), (1, 1), (1, 1), (1, 2)]]
    first, second = ((x.arrays["ids"].tolist(), x.packs) for x in stack_calls(packs, 2, packs_per_device=2))
    assert first == ([[[2], [2]], [[1], [0]], [[1], [0]], [[0], [0]]], 3)
    assert second == ([[[1, 1]], [[0, 0]]], 1)


@given(st.integers(1, 300), st.integers(1, 8), st.integers(1, 40))
def test_a_training_steps_calls_are_few_of_one_shape_and_nearly_full(count, devices, most):
    packs = [{"ids": np.full((1, 1), number + 1)} for number in range(count)]
    calls = [x.arrays["ids"].reshape(devices, -1) for x in stack_calls(packs, devices, most, train=True)]
    (each,) = {call.shape[1] for call in calls}
    assert each <= most and len(calls) == -(-count // (devices * most))
    assert each < 1.125 * count / (devices * len(calls)) + 1
    _, device, _ = np.nonzero(calls)
    assert np.ravel(calls)[:count].tolist() == [*range(1, count + 1)]
    assert device.tolist() == devices_of(count, devices, most)
