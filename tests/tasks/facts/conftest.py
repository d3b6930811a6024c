"""An invented world: 300 things with a colour and a hat, among enough others to fill four shards."""

import json
import random
import shutil
import string
from types import SimpleNamespace

import pytest

import jaxdial
from tests import toy

CONFIG = """
task = "facts"
precision = "float32"
model = {{ encoder = "{encoder}", pretrained = false, width = 64, lower_layers = 1, upper_layers = 1 }}
knowledge = {{ path = "{folder}", max_objects = 4 }}
memory = {{ entity_width = 32, relation_width = 8, key_width = 16, entities_read = 5, keys_read = 3 }}
data = {{ train = "{folder}/train.jsonl", eval = "{folder}/dev.jsonl" }}
inputs = {{ length = 24, mentions = 3, per_pack = 8 }}
train = {{ steps = 150, batch_size = 16, log_every = 1 }}
optimizer.learning_rate = 3e-3
mesh.data = 1
"""
ASKING = {"tint": "what colour is {}?", "cap": "what hat is {}?"}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


@pytest.fixture(scope="session")
def world(files, tmp_path_factory):
    rng, folder = random.Random(0), tmp_path_factory.mktemp("world")
    words = sorted({"".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(950)})[:900]
    names = {f"Q{number}": word for number, word in enumerate(words)} | {x: x for x in toy.COLOURS}
    things = list(names)[:900]
    facts = [(x, "tint", rng.choice(toy.COLOURS)) for x in things[:300]]
    facts += [(x, "cap", rng.choice(things[300:])) for x in things[:300]]
    rng.shuffle(facts)
    (folder / "entities.tsv").write_text(
        "id\tname\n" + "".join(f"{i}\t{name}\n" for i, name in names.items())
    )
    (folder / "facts.tsv").write_text(
        "subject\trelation\tobject\n" + "".join("\t".join(x) + "\n" for x in facts)
    )

    questions = [
        {"id": f"{s}-{r}", "question": ASKING[r].format(names[s]), "answers": [o]} for s, r, o in facts
    ]
    write_lines(folder / "train.jsonl", questions[101:])
    write_lines(folder / "dev.jsonl", questions[:101])
    passages = [
        {
            "text": f"{names[s]} is {names[o]}",
            "mentions": [
                {"start": 0, "end": 5, "entity": s},
                {"start": 9, "end": 9 + len(names[o]), "entity": o},
            ],
        }
        for s, _, o in facts
    ]
    write_lines(folder / "passages.jsonl", passages)
    config = folder / "world.toml"
    config.write_text(CONFIG.format(folder=folder, encoder=files / "encoder"))
    pretraining = {"objective": "pretraining", "data.train": str(folder / "passages.jsonl"), "train.steps": 3}
    return SimpleNamespace(
        folder=folder, config=config, names=names, facts=facts, dev=questions[:101], pretraining=pretraining
    )


@pytest.fixture(scope="session")
def facts_run(world):
    return jaxdial.train(world.config, out=world.folder / "run")


@pytest.fixture(scope="session")
def expert(facts_run):
    return jaxdial.load(facts_run, {"mesh.data": 1})


@pytest.fixture
def own_run(facts_run, tmp_path):
    """A copy to edit."""
    return shutil.copytree(facts_run, tmp_path / "run")
