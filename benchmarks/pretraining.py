"""`facts/pretrain_180m` on generated data of the paper's sizes: `generate`, then `steps` and `lookup`."""

import json
import string
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import typer
from timing import peak_mebibytes, seconds
from transformers import BertTokenizer

import jaxdial
from jaxdial.engine import runtime
from jaxdial.engine.step import Stepper
from jaxdial.nn import NEVER, product
from jaxdial.tasks.facts.dumps.corpus import build_corpus
from jaxdial.tasks.facts.knowledge import Entity, Fact, write_entities, write_facts
from jaxdial.tasks.facts.memory import Entities, KeyQuery, best, log_total, look_up, on_shards

ENTITIES, RELATIONS, KEYS, FACTS, WORDS = 407_977, 912, 1_676_541, 2_221_332, 30_000
app = typer.Typer()


def random_keys(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.sort(rng.choice(ENTITIES * RELATIONS, KEYS, replace=False)), RELATIONS)


@app.command()
def generate(folder: Path, passages: int = 4096) -> None:
    """Writes kb/, tokenizer/ and corpus/. Passages are full, with the paper's 5.3 mentions on average."""
    rng = np.random.default_rng(0)
    letters = np.array(list(string.ascii_lowercase))[rng.integers(26, size=(2 * WORDS, 6))]
    words = list(dict.fromkeys(map("".join, letters)))[: WORDS - 5]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder / "tokenizer")

    names = [f"{words[a]} {words[b]}" for a, b in rng.integers(len(words), size=(ENTITIES, 2))]
    subjects, relations = random_keys(rng)
    keys = np.concatenate([np.arange(KEYS), rng.integers(KEYS, size=FACTS - KEYS)])
    triples = np.stack([subjects[keys], relations[keys], rng.integers(ENTITIES, size=FACTS)], axis=1)
    (folder / "kb").mkdir()
    with (folder / "kb/entities.tsv").open("w") as file:
        write_entities(file, (Entity(f"Q{n}", name) for n, name in enumerate(names)))
    with (folder / "kb/facts.tsv").open("w") as file:
        write_facts(file, (Fact(f"Q{s}", f"P{r}", f"Q{o}") for s, r, o in triples.tolist()))

    with (folder / "passages.jsonl").open("w") as file:
        for _ in range(passages):
            text, mentions = "", []
            linked = triples[rng.integers(FACTS, size=3), ::2].reshape(-1)[: 5 + (rng.random() < 0.3)]
            for entity in linked:
                mentions.append({"start": len(text), "end": len(text) + 13, "entity": f"Q{entity}"})
                filler = (words[n] for n in rng.integers(len(words), size=126 // len(linked) - 2))
                text += " ".join([names[entity], *filler, ""])
            print(json.dumps({"text": text, "mentions": mentions}), file=file)
    build_corpus([str(folder / "passages.jsonl")], str(folder / "tokenizer"), str(folder / "corpus"))


@app.command()
def steps(folder: Path, count: int = 8, batch_size: int = 32, packs_per_device: int = 1) -> None:
    """A whole run through `jaxdial.train`, with evaluation and saving, timing each step."""
    untimed = Stepper.__call__

    def timed(*arguments: object) -> object:
        began, (state, report) = time.perf_counter(), jax.block_until_ready(untimed(*arguments))
        print(f"step {arguments[-1]}: {time.perf_counter() - began:.3f} s, loss {report['loss']:.2f}")
        return state, report

    Stepper.__call__ = timed
    overrides = {
        "model.encoder": folder / "tokenizer",
        "knowledge.path": folder / "kb",
        "data": {"train": f"tfds:{folder}/corpus", "eval": f"tfds:{folder}/corpus@validation"},
        "train": {"steps": count, "batch_size": batch_size},
        "mesh.packs_per_device": packs_per_device,
    }
    with tempfile.TemporaryDirectory() as out:
        jaxdial.train("facts/pretrain_180m", out=out, overrides=overrides)
    on_device = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) >> 20
    print(f"peak memory: {peak_mebibytes():,} MiB on the host, {on_device:,} MiB on an accelerator")


@app.command()
def lookup(queries: int = 32, precision: str = "auto") -> None:
    """The fact loss, its gradients and the top 8, from the two halves and with the keys built."""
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

    def measure(function: object) -> tuple[float, dict]:
        both = jax.value_and_grad(lambda x, keys: on_shards(function, (x["E"], keys), x), has_aux=True)
        program = jax.jit(both).lower(inputs, keys).compile(runtime.compiler_options())
        (loss, _), gradients = program(inputs, keys)
        taken, memory = (
            seconds(partial(program, inputs, keys), 1),
            program.memory_analysis().temp_size_in_bytes,
        )
        print(f"{function.__name__}: loss {loss:.5f}, {taken:.4f} s, {memory >> 20:,} MiB of temporaries")
        return taken, gradients

    (fast, ours), (slow, theirs) = measure(halves), measure(built)
    error = max(jnp.linalg.norm(ours[name] - x) / jnp.linalg.norm(x) for name, x in theirs.items())
    print(f"{jnp.dtype(dtype).name}: {slow / fast:.1f} times as fast; the gradients differ by {error:.1e}")


if __name__ == "__main__":
    app()
