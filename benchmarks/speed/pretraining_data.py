"""Generated inputs for `facts/pretrain_180m`, of the paper's sizes."""

import json
import string
from pathlib import Path

import numpy as np
from sizes import ENTITIES, FACTS, KEYS, RELATIONS, WORDS
from transformers import BertTokenizer

from jaxdial.tasks.facts.dumps.corpus import build_corpus
from jaxdial.tasks.facts.knowledge import Entity, Fact, write_entities, write_facts


def random_keys(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return np.divmod(np.sort(rng.choice(ENTITIES * RELATIONS, KEYS, replace=False)), RELATIONS)


def generate(folder: str | Path, passages: int = 1024) -> None:
    """Writes kb/, tokenizer/ and corpus/. Passages are full, with the paper's 5.3 mentions on average."""
    rng, folder = np.random.default_rng(0), Path(folder)
    letters = np.array(list(string.ascii_lowercase))[rng.integers(26, size=(2 * WORDS, 6))]
    words = list(dict.fromkeys(map("".join, letters)))[: WORDS - 5]
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words]
    BertTokenizer(vocab={piece: n for n, piece in enumerate(pieces)}).save_pretrained(folder / "tokenizer")

    names = [f"{words[a]} {words[b]}" for a, b in rng.integers(len(words), size=(ENTITIES, 2))]
    subjects, relations = random_keys(rng)
    keys = np.concatenate([np.arange(KEYS), rng.integers(KEYS, size=FACTS - KEYS)])
    triples = np.stack([subjects[keys], relations[keys], rng.integers(ENTITIES, size=FACTS)], axis=1)
    (folder / "kb").mkdir(exist_ok=True)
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
