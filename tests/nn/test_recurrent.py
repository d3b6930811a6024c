import jax
import numpy as np
from safetensors.numpy import load_file

from jaxdial.nn import BiGRU
from tests.toy import ROOT


def test_states_and_gradients_equal_pytorchs_whatever_the_padding_holds():
    expected = load_file(ROOT / "tests/references/bigru.safetensors")

    def both(name):
        return np.stack([expected[f"{name}_l0"], expected[f"{name}_l0_reverse"]])

    params = {
        "input": {"kernel": both("weight_ih").reshape(24, 5), "bias": both("bias_ih").reshape(24)},
        "recurrent_weights": both("weight_hh"),
        "recurrent_bias": both("bias_hh")[:, None],
    }
    mask = np.arange(7) < expected["lengths"][:, None]
    states, pull = jax.vjp(lambda x: BiGRU(4).apply({"params": params}, x, mask), expected["x"])
    np.testing.assert_allclose(states[mask], expected["states"][mask], atol=1e-5)
    np.testing.assert_allclose([states[:, -1, :4], states[:, 0, 4:]], expected["final"], atol=1e-5)
    np.testing.assert_allclose(pull(expected["weights"] * mask[..., None])[0], expected["d_x"], atol=1e-5)
