"""Tiny models and data sets, under the names that the manual and the notebooks use."""

import bz2
import json
import random
import shutil

from tests import toy
from tests.fixtures.selection import corpus
from tests.tasks.facts.dumps import samples

ENCODERS = "deepset/roberta-base-squad2", "sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"
DOMAIN = """
name = "Home"
language = "en"
dialogues = 20
slots.room.values = ["kitchen", "hall", "attic", "porch", "study"]

[intents.LightOn]
required = ["room"]
say = ["light the {room}", "light up the {room}", "{room} lights on", "lights on", "turn on the lights"]
"""


def write_models(folder, plans):
    """A folder wins over the Hub id of its name."""
    for name in ENCODERS:
        toy.write_encoder(folder / name, layers=3 if "MiniLM" in name else 1, positions=128, lower=True)
    shutil.copytree(plans / "gpt2", folder / "openai-community/gpt2")


def write_data(folder, plans, world):
    for name in ("squad2", "squad2-small", "doc2dial", "durecdial2", "metaqa"):
        (folder / name).mkdir(parents=True)
    for name in ("squad2/train-v2.0", "squad2/dev-v2.0", "squad2-small/train", "squad2-small/dev"):
        toy.write_squad(folder / f"{name}.json", toy.questions(4))

    documents, dialogues = corpus(["a", "b"], random.Random(0), easy=False)
    (folder / "doc2dial/doc2dial_doc.json").write_text(json.dumps({"doc_data": {"toy": documents}}))
    for part in ("train", "validation"):
        (folder / f"doc2dial/doc2dial_dial_{part}.json").write_text(
            json.dumps({"dial_data": {"toy": dialogues}})
        )

    for part in ("train", "dev"):
        shutil.copy(plans / "dev.txt", folder / f"durecdial2/en_{part}.txt")
        shutil.copy(world.folder / "dev.jsonl", folder / f"metaqa/questions-1hop-{part}.jsonl")
    for name in ("doc2dial", "durecdial2"):
        shutil.copytree(folder / name, folder / f"{name}-small")

    for name in ("facts.tsv", "entities.tsv"):
        shutil.copy(world.folder / name, folder / "metaqa")
    for name in ("new-facts.tsv", "corrections.tsv", "metaqa/new-facts.tsv"):
        (folder / name).write_text(f"subject\trelation\tobject\nThe Quiet Orchard\ttint\t{name}\n")


def write_domains(folder):
    """The working folder is looked in before the package."""
    (folder / "domains").mkdir()
    for name in ("smart_home", "smart_home_en"):
        (folder / f"domains/{name}.toml").write_text(DOMAIN)


def write_dumps(folder):
    towns = [f"마을{number}" for number in range(150)]
    pages = [
        samples.page(x, f"'''{x}'''은 [[{y}]] 옆에 있다.")
        for x, y in zip(towns, towns[1:] + towns, strict=False)
    ]
    entries = [
        samples.entry(f"Q{n + 1}", town, claims={"P47": [samples.statement(n or 2)]}, ko=town)
        for n, town in enumerate(towns)
    ]
    (folder / "kowiki-latest-pages-articles.xml.bz2").write_bytes(bz2.compress(samples.wikipedia(*pages)))
    (folder / "latest-all.json.bz2").write_bytes(bz2.compress(samples.wikidata(*entries)))
