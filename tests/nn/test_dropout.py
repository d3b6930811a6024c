import jax.numpy as jnp
import numpy as np
import pytest

from jaxdial.nn import keep_scale


def test_elements_are_dropped_independently_at_the_rate():
    scale, following = (np.asarray(keep_scale(jnp.uint32(seed), (512, 512), 0.1)) for seed in (7, 8))
    assert (scale == 0).mean() == pytest.approx(0.1, abs=0.003)
    assert scale.mean() == pytest.approx(1, abs=0.003)
    for other in (following, scale.T, np.roll(scale, 1, 0), np.roll(scale, 1, 1)):
        assert abs(np.corrcoef(scale.ravel(), other.ravel())[0, 1]) < 0.01
    for axis in (0, 1):
        assert (scale == 0).sum(axis).var() == pytest.approx(512 * 0.1 * 0.9, rel=0.2)


def test_padding_changes_no_elements_fate():
    small, padded = (keep_scale(jnp.uint32(3), shape, 0.5) for shape in ((2, 5, 7), (4, 9, 8)))
    np.testing.assert_array_equal(small, padded[:2, :5, :7])
