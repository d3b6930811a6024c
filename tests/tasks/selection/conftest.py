"""Generated dialogues in Doc2Dial's format, and a tiny run of each kind."""

import json
import random
from functools import cache
from itertools import accumulate

import pytest

import jaxdial
from tests import toy

CONFIG = """
task = "selection"
precision = "float32"
model.encoder = "{files}/encoder"
data = {{ train = "{folder}/doc2dial_dial_train.json", eval = "{folder}/doc2dial_dial_validation.json" }}
train = {{ steps = 150, batch_size = 4, log_every = 1 }}
optimizer.learning_rate = 5e-3
windows = {{ length = 64, overlap = 8, in_training = 2 }}
history.tokens = 24
top = {{ width = 8, layers = 1, cross_attention = true }}
mesh.data = 1
"""


def corpus(names, rng, easy):
    """Each document gives every thing's colour in a span, and a user asks three times.

    A tiny cross-encoder cannot learn to match words in seconds: `easy` users ask for the one odd span.
    """
    documents, dialogues = {}, {}
    for name in names:
        things = rng.sample(toy.THINGS, 6)
        asked = [rng.randrange(6)] * 3 if easy else rng.sample(range(6), 3)
        texts = [f"the {thing} is {rng.choice(toy.COLOURS[1:])}. " for thing in things]
        if easy:
            texts[asked[0]] = f"then {things[asked[0]]} is red, "
        ends = list(accumulate(map(len, texts)))
        spans = {str(n + 1): {"start_sp": ends[n] - len(texts[n]), "end_sp": ends[n]} for n in range(6)}
        documents[name], turns = {"doc_text": "".join(texts), "spans": spans}, []
        for number in asked:
            references = [{"sp_id": str(number + 1)}]
            for role, text in (("user", f"what is the {things[number]}?"), ("agent", "there it is.")):
                turns.append(
                    {"turn_id": len(turns) + 1, "role": role, "utterance": text, "references": references}
                )
        dialogues[name] = [{"dial_id": f"about_{name}", "turns": turns}]
    return documents, dialogues


@pytest.fixture(scope="package")
def trained(files, tmp_path_factory):
    @cache
    def train(kind):
        folder, everything, rng = tmp_path_factory.mktemp(kind), {}, random.Random(0)
        for split, count in (("train", 100), ("validation", 11)):
            documents, dialogues = corpus([f"{split}{n}" for n in range(count)], rng, easy=kind != "shared")
            everything |= documents
            (folder / f"doc2dial_dial_{split}.json").write_text(json.dumps({"dial_data": {"toy": dialogues}}))
        (folder / "doc2dial_doc.json").write_text(json.dumps({"doc_data": {"toy": everything}}))
        (folder / "toy.toml").write_text(CONFIG.format(files=files, folder=folder))
        return jaxdial.train(folder / "toy.toml", out=folder / "run", overrides={"model.kind": kind})

    return train


@pytest.fixture(scope="package")
def loaded(trained):
    return cache(lambda kind: jaxdial.load(trained(kind), {"mesh.data": 1}))
