import jax
import numpy as np
import pytest

from jaxdial.nn import best_spans, segment_log_softmax

SEGMENTS = np.array([1] * 9 + [2] + [0] * 2 + [3] * 8)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("k", [1, 7, 100])
def test_best_spans_equal_brute_force(seed, k):
    rng = np.random.default_rng(seed)
    start, end = np.where(rng.random((2, 20)) < 0.2, -np.inf, rng.normal(size=(2, 20))).astype(np.float32)
    best = jax.device_get(best_spans(start, end, SEGMENTS, count=4, longest=4, k=k))
    for slot in range(4):
        members = np.flatnonzero(slot + 1 == SEGMENTS)
        spans = [(start[i] + end[j], i, j) for i in members for j in members if i <= j < i + 4]
        spans = sorted((span for span in spans if span[0] > -np.inf), reverse=True)
        found = zip(best.scores[slot], best.starts[slot], best.ends[slot], strict=True)
        assert [span for span in found if span[0] > -np.inf] == spans[:k]
        assert best.log_total[slot] == pytest.approx(np.logaddexp.reduce([s[0] for s in spans]), abs=1e-5)


def test_segment_log_softmax_normalises_each_segment_and_has_finite_gradients():
    logits = np.random.default_rng(0).normal(size=20).astype(np.float32) * 100
    mask = (SEGMENTS > 0) & (np.arange(20) != 3)
    ours = segment_log_softmax(logits, SEGMENTS, mask, 5)
    for number in (1, 2, 3):
        member = mask & (number == SEGMENTS)
        np.testing.assert_allclose(ours[member], jax.nn.log_softmax(logits[member]), atol=1e-4)
    assert np.isneginf(ours[~mask]).all()
    assert np.isfinite(jax.grad(lambda x: segment_log_softmax(x, SEGMENTS, mask, 5)[0])(logits)).all()
