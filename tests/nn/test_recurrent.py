import chex
import jax
import jax.numpy as jnp
import numpy as np
from safetensors.numpy import load_file

from jaxdial.nn import GRU, BiGRU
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


def test_packed_sequences_and_all_gradients_equal_a_plain_gru_over_each_alone():
    x, weights = jax.random.normal(jax.random.key(0), (2, 1, 9, 6))
    segments = np.array([[1, 1, 1, 1, 2, 2, 2, 0, 0]])
    mask = (segments > 0) & (np.arange(9) != 1)
    params = jax.jit(BiGRU(3).init)(jax.random.key(1), x, mask)["params"]
    params = jax.tree.map(lambda leaf: leaf + 0.1, params)

    def packed(params, x):
        return jnp.sum(BiGRU(3).apply({"params": params}, x, mask, segments) * weights, where=mask[..., None])

    def alone(params, x):
        total = 0
        for way in range(2):
            own = {name: params[name][way] for name in ("recurrent_weights", "recurrent_bias")}
            own["input"] = jax.tree.map(lambda leaf, way=way: jnp.split(leaf, 2)[way], params["input"])
            own["recurrent_bias"] = own["recurrent_bias"][0]
            for places in ([0, 2, 3], [4, 5, 6]):
                order = np.array(places[::-1] if way else places)
                states = GRU(3).apply({"params": own}, x[0, order, None])[:, 0]
                total += jnp.sum(states * weights[0, order, 3 * way : 3 * way + 3])
        return total

    results = [jax.jit(jax.value_and_grad(f, (0, 1)))(params, x) for f in (packed, alone)]
    chex.assert_trees_all_close(*results, atol=1e-5)
