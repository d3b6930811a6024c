"""The memories and the losses against a dense reference that builds every key."""

from functools import partial

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxdial.engine import config
from jaxdial.engine.mesh import make_mesh
from jaxdial.nn import NEVER
from jaxdial.tasks.facts import memory, readout
from jaxdial.tasks.facts.config import FactsConfig, Knowledge
from jaxdial.tasks.facts.knowledge import Entity, Fact, KnowledgeBase
from jaxdial.tasks.facts.memory import Entities, KeyQuery, best, on_shards
from jaxdial.tasks.facts.model import Queries
from jaxdial.tasks.facts.store import Keys, Store

COUNT, WIDTH, MASKS, KEPT = 1000, 6, 5, 3
RNG = np.random.default_rng(0)


def store_of(triples):
    facts = list(dict.fromkeys(Fact(str(s), f"r{r}", str(o)) for s, r, o in triples))
    return Store.build(KnowledgeBase([Entity(str(n), str(n)) for n in range(COUNT)], facts))


STORE = store_of(RNG.integers([COUNT, 2, COUNT], size=(3000, 3)))
KEYS = Keys(STORE, Knowledge(path="", inverse=False, max_objects=3))
SHAPES = {"E": (STORE.rows, WIDTH), "R": (2, 4), "W": (7, WIDTH + 4), "null": (7,), "v": (MASKS, 7)}
SHAPES |= {"c": (MASKS, WIDTH), "z": (MASKS, WIDTH), "m": (4, WIDTH), "context": (4, WIDTH)}
INPUTS = {name: RNG.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()}
# The masks have two right keys, one, none, one that is hidden, and no label at all.
RIGHT, HIDDEN, LINKS = [[5, 900], [40], [], [], []], 77, np.array([3, 0, 999, 512])
NAMED = KEYS.subjects[[5, 40, 41, HIDDEN, 0]]
ANSWERS = np.array(
    [KEYS.objects[[5, 900], 0], [KEYS.objects[40, 0], 0], [8, 9], [KEYS.objects[HIDDEN, 0], 0], [0, 0]]
)


def textbook(x, objective, how):
    table = x["E"][1 : COUNT + 1]
    built = jnp.concatenate([x["E"][KEYS.subjects], x["R"][KEYS.relations - 1]], axis=1) @ x["W"].T
    total = 0
    for mask in range(4):
        scores = built @ x["v"][mask] + 30 * (KEYS.subjects == NAMED[mask])
        scores = scores.at[HIDDEN].set(-jnp.inf) if mask == 3 else scores
        chances = jax.nn.softmax(jnp.append(scores, 25 + x["null"] @ x["v"][mask]))
        p, (values, kept) = chances[-1], jax.lax.top_k(scores, KEPT)
        objects = jnp.asarray(KEYS.objects)[kept]
        weights = jax.nn.softmax(values)[:, None] * jax.nn.softmax(
            x["E"][objects] @ x["z"][mask], where=objects > 0
        )
        if how == "copy":
            copied = jnp.zeros(COUNT + 1).at[objects].add(weights)[1:]
            answers = p * jax.nn.softmax(table @ x["c"][mask]) + (1 - p) * copied
        else:
            f = jnp.einsum("ko,kod->d", weights, x["E"][objects])
            answers = jax.nn.softmax(table @ (p * x["c"][mask] + (1 - p) * f))
        answer = -jnp.log(answers[ANSWERS[mask][ANSWERS[mask] > 0] - 1].sum())
        fact = -jnp.log(chances[np.array(RIGHT[mask] or [-1])].sum())
        alpha = jax.lax.stop_gradient(p)
        total += alpha * fact + (1 - alpha) * answer if objective == "weighted" else fact + answer
    if objective == "pretraining":
        for name in ("m", "context"):
            total -= jax.nn.log_softmax(x[name] @ table.T)[[0, 2, 3], LINKS[[0, 2, 3]] - 1].sum()
    return total


def ours(x, objective, how, shards):
    settings = {
        "model": {"encoder": ""},
        "knowledge": {"path": ""},
        "memory": {"keys_read": KEPT, "readout": how},
    }
    settings = FactsConfig(task="facts", objective=objective, **settings)
    pairs = np.stack([KEYS.subjects, KEYS.relations], axis=1)
    right, hidden = np.zeros((MASKS, 2, 2), int), np.zeros((MASKS, 2), int)
    right[0], right[1, 0], hidden[3] = pairs[RIGHT[0]], pairs[RIGHT[1][0]], pairs[HIDDEN]
    pack = {"answers": ANSWERS, "right_keys": right, "hidden_key": hidden, "links": LINKS}

    def on_shard(tables, x):
        entities, halves = Entities(tables[0], COUNT, jnp.float32), x["v"] @ x["W"]
        relations = jnp.pad(x["R"] @ halves[:, WIDTH:].T, ((1, 0), (0, 0)), constant_values=NEVER)
        null, bonus = 25 + x["v"] @ x["null"], jnp.full((MASKS, 1), 30.0)
        key = KeyQuery(halves[:, :WIDTH], relations, null, jnp.asarray(NAMED)[:, None], bonus)
        queries = Queries(x["m"], entities.read(x["m"], None)[1], x["context"], x["c"], key, x["z"])
        return readout.losses(entities, tables[1], queries, jax.tree.map(jnp.asarray, pack), settings)["loss"]

    return on_shards(on_shard, (x["E"], KEYS.tables(shards)), x)


@pytest.mark.parametrize(
    ("objective", "how", "shards"),
    [("pretraining", "vectors", 4), ("sum", "copy", 2), ("weighted", "copy", 1)],
)
def test_losses_and_gradients_equal_those_with_the_keys_built(objective, how, shards):
    expected = jax.jit(jax.value_and_grad(partial(textbook, objective=objective, how=how)))(INPUTS)
    with jax.set_mesh(make_mesh(config.Mesh(data=1, model=shards))):
        got = jax.jit(jax.value_and_grad(partial(ours, objective=objective, how=how, shards=shards)))(INPUTS)
    chex.assert_trees_all_close(got, expected, atol=2e-3, rtol=1e-4)
    assert np.abs(got[1]["z"]).max() > 0.005


@pytest.mark.parametrize("k", [None, 7])
def test_the_entity_memory_reads_a_softmax_over_all_or_the_top_k(k):
    scores = INPUTS["m"] @ INPUTS["E"][1 : COUNT + 1].T
    kept = scores >= np.sort(scores)[:, -(k or COUNT), None]
    with jax.set_mesh(make_mesh(config.Mesh(data=1, model=4))):
        read = jax.jit(partial(on_shards, lambda table, m: Entities(table, COUNT, jnp.float32).read(m, k)[0]))
        got = read(INPUTS["E"], INPUTS["m"])
    np.testing.assert_allclose(
        got, jax.nn.softmax(scores, where=kept) @ INPUTS["E"][1 : COUNT + 1], atol=1e-5
    )


@pytest.mark.parametrize("rows_in_cache", [20, 8192])
def test_reading_in_blocks_has_the_gradients_of_one_softmax(monkeypatch, rows_in_cache):
    """Of the blocks of 16 rows, the last holds no entity."""
    monkeypatch.setattr(memory, "_ROWS_IN_CACHE", rows_in_cache)

    def at_once(table, m):
        scores = m @ table[1 : COUNT + 1].T
        return jax.nn.softmax(scores) @ table[1 : COUNT + 1], jax.nn.logsumexp(scores, axis=1)

    def both_passes(read):
        out, pull = jax.vjp(read, INPUTS["E"], INPUTS["m"])
        return out, pull((INPUTS["context"], np.float32([1, -2, 3, 0])))

    in_blocks = partial(on_shards, lambda table, m: Entities(table, COUNT, jnp.float32).read(m, None))
    chex.assert_trees_all_close(both_passes(jax.jit(in_blocks)), both_passes(jax.jit(at_once)), atol=1e-4)


@pytest.mark.parametrize("k", [1, 5, 100])
def test_the_blockwise_top_k_is_exact_with_ties_and_clusters(k):
    scores = np.stack([RNG.normal(size=2048), RNG.integers(9, size=2048), np.arange(2048)], axis=1).astype(
        np.float32
    )
    _, rows = jax.jit(partial(on_shards, lambda part: best(part, k, lambda rows: rows)))(scores)
    np.testing.assert_array_equal(rows, np.argsort(-scores.T, kind="stable")[:, :k])


@given(
    st.lists(st.tuples(st.integers(0, 12), st.integers(0, 2), st.integers(0, 12)), min_size=1),
    st.booleans(),
    st.sampled_from([1, 2, 8]),
)
def test_each_key_lies_on_its_subjects_shard_with_its_newest_objects(triples, inverse, shards):
    store = store_of(triples)
    keys, expected = Keys(store, Knowledge(path="", inverse=inverse, max_objects=2)), {}
    for fact in (store.fact(*triple) for triple in store.triples.tolist()):
        for key in [(fact.subject, fact.relation, False), (fact.object, fact.relation, True)][: 1 + inverse]:
            expected[key] = [fact, *expected.get(key, [])][:2]
    tables, found = keys.tables(shards), {}
    for place in np.flatnonzero(tables["relations"]):
        subject, relation, objects = (
            tables[name][place].tolist() for name in ("subjects", "relations", "objects")
        )
        assert place // (len(tables["subjects"]) // shards) == subject // (store.rows // shards)
        key = store.entity(subject).id, *keys.relation_names[relation - 1]
        found[key] = [keys.fact(subject, relation, x) for x in objects if x]
    assert found == expected


def test_withholding_drops_that_share_of_the_facts_and_no_entity():
    base = KnowledgeBase(STORE.entities, [STORE.fact(*triple) for triple in STORE.triples.tolist()])
    fewer = Store.build(base, withhold=0.2)
    assert len(fewer.triples) / len(STORE.triples) == pytest.approx(0.8, abs=0.02)
    assert len(fewer.entities) == COUNT
