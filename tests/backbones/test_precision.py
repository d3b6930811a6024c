import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from safetensors.numpy import load_file

import jaxdial
from jaxdial import InputError
from jaxdial.backbones import generate, load_encoder, load_generator, quantize
from jaxdial.nn import int8_product, to_int8
from tests import toy

REFERENCES = toy.ROOT / "tests/references"


def error(ours, exact):
    return np.linalg.norm(ours - exact) / np.linalg.norm(exact)


def test_each_token_and_each_output_has_its_own_scale():
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal((5, 64)) * [[1e-4], [1], [1e4], [3], [0]] for _ in range(2))
    ours = np.array(int8_product(jnp.array(x), *to_int8(jnp.array(kernel))))
    sizes = np.outer(np.linalg.norm(x, axis=1), np.linalg.norm(kernel, axis=1))
    assert (np.abs(ours - x @ kernel.T) <= 0.004 * sizes).all()


@pytest.mark.parametrize("family", ["bert", "roberta", "xlm-roberta", "gpt2", "bart"])
def test_every_backbone_stays_near_pytorchs_float32(family):
    given, generates = load_file(REFERENCES / family / "outputs.safetensors"), family in ("gpt2", "bart")
    model, params = (load_generator if generates else load_encoder)(REFERENCES / family)
    small = quantize(params)
    assert {x.dtype.name for path, x in flatten_dict(small).items() if path[-1] == "kernel"} == {"int8"}
    inputs = [
        given[x]
        for x in ("ids", "mask", *(("target_ids", "target_mask") if generates else ["types"]))
        if x in given
    ]

    @jax.jit
    def outputs(params):
        bound = model.bind({"params": params})
        return bound.logits(bound(*inputs)) if generates else bound(*inputs)

    real = given.get("target_mask", given["mask"]) > 0
    assert 1e-4 < error(outputs(small)[real], given["logits" if generates else "states"][real]) < 0.05


def test_generation_keeps_the_int8_kernels():
    model, params = load_generator(REFERENCES / "gpt2")
    ids = load_file(REFERENCES / "gpt2/outputs.safetensors")["ids"][:, :3]

    @jax.jit
    def scores(params):
        prompts = model.bind({"params": params}).prompts(ids)
        return generate(model, params, prompts, max_new_tokens=2, end=None).scores

    assert 0 < error(scores(quantize(params)), scores(params)) < 0.05


@pytest.mark.parametrize("mesh", [{"data": 1}, {"data": 4, "model": 2}])
def test_a_run_answers_in_int8_and_keeps_its_float32_parameters(run, reader, mesh):
    model = jaxdial.load(run, {"precision": "int8", "mesh": mesh})
    metrics = jaxdial.evaluate(model)
    assert (metrics["precision"], metrics["f1"]) == ("int8", pytest.approx(run.metrics["f1"], abs=1))
    assert {x.dtype.name for x in jax.tree.leaves(model.params)} == {"float32"}
    assert model.batch(toy.questions(4)) != reader.batch(toy.questions(4))


def test_int8_is_refused_for_training_and_without_a_transformer(config, tmp_path):
    with pytest.raises(InputError, match="'int8' is for inference"):
        jaxdial.train(config, out=tmp_path, overrides={"precision": "int8"})
    with pytest.raises(InputError, match="this model has none"):
        quantize({"query": {"kernel": jnp.ones((2, 2))}})
