"""Facts as Experts: edits to a MetaQA run, and the two fine-tuning losses."""

import random
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import typer

import jaxdial
from jaxdial.engine.sources import open_source
from jaxdial.tasks.facts import Facts
from jaxdial.tasks.facts.knowledge import Fact

app = typer.Typer()


def questions_on_one_fact(model: jaxdial.Model) -> dict[Fact, str]:
    """Dev questions that, by their labels, a single fact answers, with its object."""
    task, found = model.task, {}
    for example in open_source(Facts, model.config.data.eval, "eval").examples:
        answers, keys = task.maker.labels(example)
        if len(keys) == 1 and np.count_nonzero(task.keys.objects[keys[0]]) == 1:
            fact = task.keys.fact(task.keys.subjects[keys[0]], task.keys.relations[keys[0]], answers[0])
            if example.answers == (fact.object,):
                found[fact] = example.text
    return found


@app.command()
def edits(run: Path, count: int = 500) -> None:
    """Edits a copy of a run of facts/metaqa."""
    rng, objects = random.Random(0), defaultdict(set)
    for fact in jaxdial.facts.list(run):
        objects[fact.relation].add(fact.object)
    asked = questions_on_one_fact(jaxdial.load(run))
    chosen = rng.sample(sorted(asked), 2 * count)
    changed, removed = chosen[:count], chosen[count:]
    others = [x._replace(object=rng.choice(sorted(objects[x.relation] - {x.object}))) for x in changed]

    with tempfile.TemporaryDirectory() as folder:
        copy, began = shutil.copytree(run, Path(folder) / "run"), time.perf_counter()
        print(jaxdial.facts.add(copy, "metaqa/new-facts.tsv"), f"in {time.perf_counter() - began:.1f} s")
        print(f"new questions: {jaxdial.evaluate(copy, 'metaqa/questions-new.jsonl')['hits@1']:.1f}% right")
        jaxdial.facts.add(copy, others, replace=True)
        jaxdial.facts.remove(copy, removed)
        results = jaxdial.load(copy).batch([{"question": asked[fact]} for fact in chosen])
    followed = sum(x["answers"][0]["entity"] == fact.object for x, fact in zip(results, others, strict=False))
    cited = {(x["subject"], x["relation"], x["object"]) for result in results for x in result["facts"]}
    unsure = sum(result["answers"][0]["score"] < 0.5 for result in results[count:])
    print(
        f"{followed} of {count} answers follow a changed object; {len(cited & {*chosen})} old facts are cited"
    )
    print(f"{unsure} of {count} answers whose fact was removed now score under 0.5")


@app.command()
def losses(config: str = "facts/korean", runs: Path = Path("runs"), seeds: int = 3) -> None:
    """Fine-tunes with each loss on a knowledge base that lacks a fifth of its facts."""
    for objective in ("sum", "weighted"):
        scores = []
        for seed in range(seeds):
            run = jaxdial.Run(runs / f"{Path(config).stem}_{objective}_{seed}")
            if not run.finished():
                jaxdial.train(
                    config,
                    out=run,
                    overrides={"objective": objective, "seed": seed, "knowledge.withhold": 0.2},
                )
            scores.append([run.metrics[key] for key in ("hits@1", "answerable_hits@1")])
        columns = [
            f"{np.mean(x):.1f} ({', '.join(f'{s:.1f}' for s in x)})" for x in zip(*scores, strict=True)
        ]
        print(f"| `{objective}` | {' | '.join(columns)} | {run.metrics['answerable_examples']} answerable")


if __name__ == "__main__":
    app()
