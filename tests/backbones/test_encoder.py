import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file

from jaxdial.backbones import Checkpoint, SpanReader, load_encoder, save_reader
from tests.toy import ROOT


@pytest.fixture(params=["bert", "roberta", "xlm-roberta"])
def folder(request):
    return ROOT / "tests/references" / request.param


def test_outputs_and_gradients_equal_pytorchs(folder, tmp_path):
    checkpoint, expected = Checkpoint.open(folder), load_file(folder / "outputs.safetensors")
    inputs, real = (expected["ids"], expected["mask"], expected["types"]), expected["mask"] > 0

    def loss(params):
        logits = jnp.stack(SpanReader(checkpoint.config).apply({"params": params}, *inputs))
        return (logits * expected["weights"]).sum(), logits

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(checkpoint.read_weights())
    np.testing.assert_allclose(logits[:, real], expected["logits"][:, real], atol=1e-4, rtol=0)

    save_reader(tmp_path, checkpoint.config, gradients)
    ours, theirs = load_file(tmp_path / "model.safetensors"), load_file(folder / "gradients.safetensors")
    assert ours.keys() == theirs.keys()
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-4, rtol=0, err_msg=name)


@pytest.mark.parametrize(("dtype", "tolerance"), [(jnp.float32, 1e-4), (jnp.bfloat16, 0.1)])
def test_packed_sequences_equal_pytorchs_separate_ones(folder, dtype, tolerance):
    expected = load_file(folder / "outputs.safetensors")
    real = expected["mask"] > 0
    segments = expected["mask"] * np.array([[1], [2], [3]])
    row = (
        np.append(x[real], [fill] * 3)[None]
        for x, fill in ((expected["ids"], 999), (segments, 0), (expected["types"], 9))
    )

    encoder, params = load_encoder(folder, dtype)
    states = jax.jit(encoder.apply)({"params": params}, *row)
    np.testing.assert_allclose(states[0, :-3], expected["states"][real], atol=tolerance, rtol=0)


def test_an_accelerators_bfloat16_gradients_are_near_pytorchs(folder, tmp_path, monkeypatch, request):
    jax.clear_caches()
    request.addfinalizer(jax.clear_caches)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    checkpoint, expected = Checkpoint.open(folder), load_file(folder / "outputs.safetensors")
    reader, params = SpanReader(checkpoint.config, jnp.bfloat16), checkpoint.read_weights()

    def loss(params):
        logits = reader.apply({"params": params}, expected["ids"], expected["mask"], expected["types"])
        return (jnp.stack(logits) * expected["weights"]).sum()

    traced = jax.jit(jax.grad(loss)).trace(params)
    assert "preferred_element_type=bfloat16" in str(traced.jaxpr)
    save_reader(tmp_path, checkpoint.config, traced.lower().compile()(params))
    ours, theirs = load_file(tmp_path / "model.safetensors"), load_file(folder / "gradients.safetensors")
    ours, theirs = (np.concatenate([x[name].ravel() for name in theirs]) for x in (ours, theirs))
    assert np.linalg.norm(ours - theirs) < 0.05 * np.linalg.norm(theirs)


def test_the_states_at_some_places_equal_pytorchs(folder):
    expected, (encoder, params) = load_file(folder / "outputs.safetensors"), load_encoder(folder)
    at = np.flatnonzero(expected["mask"])[[[0, 5], [-1, 5]]]
    states = jax.jit(encoder.apply)(
        {"params": params}, expected["ids"], expected["mask"], expected["types"], at=at
    )
    np.testing.assert_allclose(
        states, expected["states"].reshape(-1, states.shape[-1])[at], atol=1e-4, rtol=0
    )
