"""The fact memory's lookup alone, at the paper's sizes."""

import jax
import jax.numpy as jnp
import numpy as np
from pretraining_data import random_keys
from sizes import ENTITIES, KEYS, RELATIONS
from workers import Work

from jaxdial.engine import runtime
from jaxdial.nn import NEVER, product
from jaxdial.tasks.facts.memory import Entities, KeyQuery, best, log_total, look_up, on_shards


def lookup(queries: int, precision: str, build_keys: bool) -> Work:
    """The fact loss, its gradients and the top 8, from the two halves or with the keys built."""
    runtime.start()
    rng, dtype, rows = np.random.default_rng(0), runtime.compute_dtype(precision), ENTITIES + 87
    subjects, relations = (np.pad(x + 1, (0, -KEYS % 128)).astype(np.int32) for x in random_keys(rng))
    keys = jax.device_put({"subjects": subjects, "relations": relations, "objects": subjects[:, None]})
    shapes = {"E": (rows, 176), "R": (RELATIONS, 96), "W": (256, 176 + 96), "v": (queries, 256)}
    inputs = jax.device_put({k: 0.2 * rng.standard_normal(shape, np.float32) for k, shape in shapes.items()})
    right = rng.integers(KEYS, size=queries)

    def halves(tables: tuple, x: dict) -> tuple[jax.Array, jax.Array]:
        entities, v = Entities(tables[0], ENTITIES, dtype), product("qk,kd->qd", x["v"], x["W"], dtype)
        by_relation = jnp.pad(
            product("rd,qd->rq", x["R"], v[:, 176:], dtype), ((1, 0), (0, 0)), constant_values=NEVER
        )
        nobody = jnp.zeros((queries, 1), int)
        query = KeyQuery(v[:, :176], by_relation, nobody[:, 0], nobody, 0.0 * nobody)
        kept = look_up(entities, tables[1], query, 8)
        scores = query.scores_of(entities, subjects[right, None], relations[right, None])[:, 0]
        return (kept.log_total - scores).mean(), kept.subjects

    def built(tables: tuple, x: dict) -> tuple[jax.Array, jax.Array]:
        table, keys = tables
        parts = table.astype(dtype)[keys["subjects"]], x["R"].astype(dtype)[keys["relations"] - 1]
        scores = product(
            "jk,qk->jq", product("jd,kd->jk", jnp.concatenate(parts, 1), x["W"], dtype), x["v"], dtype
        )
        scores = jnp.where(keys["relations"][:, None] > 0, scores, NEVER)
        loss = (log_total(scores) - scores[right, jnp.arange(queries)]).mean()
        return loss, best(scores, 8, lambda at: keys["subjects"][at])[1]

    function = built if build_keys else halves
    both = jax.value_and_grad(lambda x, keys: on_shards(function, (x["E"], keys), x), has_aux=True)
    program = jax.jit(both, compiler_options=runtime.compiler_options(train=True))

    def run() -> list[list[int]]:
        (_, subjects), _ = jax.block_until_ready(program(inputs, keys))
        return subjects.tolist()

    run()
    return Work(run, 1)
