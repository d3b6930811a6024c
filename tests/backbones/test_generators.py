import json
import shutil
from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import jaxdial
from jaxdial import InputError
from jaxdial.backbones import BartConfig, Checkpoint, GPT2Config, decoder, load_encoder, load_generator
from jaxdial.engine import config
from jaxdial.engine.mesh import make_mesh, shardings, with_shardings
from tests.toy import ROOT

REFERENCES = ROOT / "tests/references"
GARBAGE = 999
both = pytest.mark.parametrize("family", ["gpt2", "bart"])


def weights(folder):
    return Checkpoint.open(folder, GPT2Config, BartConfig).read_weights()


def logits(model, params, *inputs, **options):
    bound = model.bind({"params": params})
    return bound.logits(bound(*inputs, **options))


def packed(ids, mask, rows):
    """Ids and segments, with the sequences that each of `rows` lists. Sequence i is segment i + 1."""
    length = max(mask[row].sum() for row in rows) + 2
    segments = mask * np.arange(1, len(mask) + 1)[:, None]
    return [
        np.stack([np.append(x[row][mask[row] > 0], [fill] * (length - mask[row].sum())) for row in rows])
        for x, fill in ((ids, GARBAGE), (segments, 0))
    ]


@both
def test_logits_and_gradients_equal_pytorchs(family, tmp_path):
    (model, params), given = (
        load_generator(REFERENCES / family),
        load_file(REFERENCES / family / "outputs.safetensors"),
    )
    inputs = [given[name] for name in ("ids", "mask", "target_ids", "target_mask") if name in given]

    def loss(params):
        ours = logits(model, params, *inputs)
        return (ours * given["weights"]).sum(), ours

    gradients, ours = jax.jit(jax.grad(loss, has_aux=True))(params)
    real = inputs[-1] > 0
    np.testing.assert_allclose(ours[real], given["logits"][real], atol=1e-4, rtol=0)
    shutil.copy(REFERENCES / family / "config.json", tmp_path)
    shutil.copy(REFERENCES / family / "gradients.safetensors", tmp_path / "model.safetensors")
    chex.assert_trees_all_close(gradients, weights(tmp_path), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("family", "target_rows", "dtype", "tolerance"),
    [
        ("gpt2", None, jnp.float32, 1e-4),
        ("gpt2", None, jnp.bfloat16, 0.1),
        ("bart", [[0], [1, 2]], jnp.float32, 1e-4),
        ("bart", [[2, 1], [0]], jnp.float32, 1e-4),
        ("bart", [[0, 1, 2]], jnp.bfloat16, 0.1),
    ],
)
def test_packed_sequences_equal_pytorchs_separate_ones(family, target_rows, dtype, tolerance):
    model, params = load_generator(REFERENCES / family, dtype)
    given = load_file(REFERENCES / family / "outputs.safetensors")
    inputs = packed(given["ids"], given["mask"], [[0], [1, 2]])
    if target_rows:
        inputs += packed(given["target_ids"], given["target_mask"], target_rows)
    options = {} if target_rows in (None, [[0], [1, 2]]) else {"across_rows": True}
    # As the engine calls it: sharded, and beside a pack of zeros.
    mesh = make_mesh(config.Mesh(data=2, model=2))
    params = jax.device_put(params, shardings(with_shardings(params, decoder.SHARDING, mesh)))
    with jax.set_mesh(mesh):
        mapped = jax.vmap(
            partial(logits, model, **options), (None, *[0] * len(inputs)), spmd_axis_name="data"
        )
        ours, empty = np.asarray(jax.jit(mapped)(params, *(np.stack([x, 0 * x]) for x in inputs)))
    order = np.concatenate(target_rows or [[0, 1, 2]])
    expected = given["logits"][order][given.get("target_mask", given["mask"])[order] > 0]
    np.testing.assert_allclose(ours[inputs[-1] > 0], expected, atol=tolerance, rtol=0)
    assert np.isfinite([ours, empty]).all()


def test_a_dialogues_loss_in_one_pass_equals_its_loss_turn_by_turn():
    model, params = load_generator(REFERENCES / "gpt2")
    # The row is longer than the model's 20 positions. A branch is a prompt token, then a label.
    branches = np.repeat([0, 1, 0, 2, 0, 3, 0, 1, 0], [3, 3, 4, 2, 2, 4, 2, 3, 1])
    segments = np.repeat([1, 2, 0], [18, 5, 1])
    ids = np.random.default_rng(0).integers(12, size=len(segments))
    turns, labels = np.zeros((2, 4, 14), int)
    for turn, (segment, branch) in enumerate([(1, 1), (1, 2), (1, 3), (2, 1)]):
        own = (segments == segment) & (branches == branch)
        seen = own | ((segments == segment) & (branches == 0) & (np.arange(len(ids)) < own.argmax()))
        turns[turn, : seen.sum()], labels[turn, : seen.sum()] = ids[seen], own[seen]

    @jax.jit
    @jax.value_and_grad
    def loss(params, labels, ids, *layout):
        scores = jax.nn.log_softmax(logits(model, params, ids, *layout))
        scores = jnp.take_along_axis(scores[:, :-1], ids[:, 1:, None], axis=-1)[..., 0]
        return -(scores * labels[:, :-1] * labels[:, 1:]).sum()

    at_once = loss(params, branches[None] > 0, ids[None], segments[None], branches[None])
    chex.assert_trees_all_close(at_once, loss(params, labels, turns), atol=1e-4, rtol=0)


def test_given_positions_replace_the_counted_ones():
    model, params = load_generator(REFERENCES / "gpt2")
    ids, read = np.array([[3, 4, 5]]), jax.jit(partial(logits, model))
    shifted = jax.tree.map(lambda x: x[np.arange(20) - 17] if len(x) == 20 else x, params)
    np.testing.assert_allclose(read(params, ids, None, None, ids), read(shifted, ids, None, None, ids - 3))


def test_two_targets_of_one_source_do_not_see_each_other():
    model, params = load_generator(REFERENCES / "bart")
    source, read = np.array([[3, 4, 5, 6]]), jax.jit(partial(logits, model, params))
    targets, branches = np.array([[2, 7, 8, 2, 9, 10]]), np.array([[1, 1, 1, 2, 2, 2]])
    with pytest.raises(ValueError, match="need across_rows"):
        read(source, None, targets.reshape(2, 3))
    apart = read(source.repeat(2, axis=0), None, targets.reshape(2, 3))
    np.testing.assert_allclose(
        read(source, None, targets, None, branches).reshape(2, 3, -1), apart, atol=1e-5
    )


@both
def test_dropout_follows_its_rates_and_only_in_training(family):
    (model, params), ids = load_generator(REFERENCES / family), np.array([[3, 4, 5]])
    inputs = (ids,) if family == "gpt2" else (ids, None, ids)

    def states(hidden, attention, train):
        module = model.clone(config=model.config.with_dropout(hidden, attention))
        return module.apply({"params": params}, *inputs, train=train, rngs={"dropout": jax.random.key(0)})

    cases = (0.5, 0.5, False), (0.0, 0.0, True), (0.5, 0.0, True), (0.0, 0.5, True)
    plain, *others = jax.jit(lambda: [states(*case) for case in cases])()
    assert [np.allclose(plain, x, atol=1e-5) for x in others] == [True, False, False]


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("gpt2", "transformer.h.1.attn.c_attn.weight"),
        ("bart", "model.decoder.layers.1.encoder_attn.k_proj.bias"),
    ],
)
def test_a_missing_or_left_over_tensor_is_an_error_except_in_a_head(family, name, tmp_path):
    folder = shutil.copytree(REFERENCES / family, tmp_path / family)
    expected, tensors = weights(folder), load_file(folder / "model.safetensors")

    def rewritten(tensors):
        save_file(tensors, folder / "model.safetensors")
        return weights(folder)

    plain = name.partition(".")[2]
    with pytest.raises(InputError, match=f"lack the tensor {plain}"):
        rewritten({key: x for key, x in tensors.items() if key != name})
    with pytest.raises(InputError, match=f"{plain.replace('1', '2')} has no place"):
        rewritten(tensors | {name.replace("1", "2"): tensors[name]})
    with pytest.raises(InputError, match=f"{plain} is .*, but config.json says"):
        rewritten(tensors | {name: tensors[name][:3]})
    heads = {"lm_head.weight": expected["words"]["embedding"], "qa_outputs.bias": np.zeros(2)}
    chex.assert_trees_all_equal(rewritten(tensors | heads), expected)


@both
def test_a_generator_is_no_encoder(family):
    for load in (load_encoder, jaxdial.load):
        with pytest.raises(InputError, match=f"model_type should be 'bert'.*got '{family}'"):
            load(REFERENCES / family)


def test_an_encoder_or_an_untied_head_is_no_generator(tmp_path):
    with pytest.raises(InputError, match=r"should be 'gpt2' or 'bart' \(got 'bert'\)"):
        load_generator(REFERENCES / "bert")
    fields = json.loads((REFERENCES / "gpt2/config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(fields | {"tie_word_embeddings": False}))
    with pytest.raises(InputError, match="tie_word_embeddings should be True"):
        load_generator(tmp_path)
