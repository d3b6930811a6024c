"""A toy DuRecDial, and tiny GPT-2 and BART checkpoints that can read it."""

import json
import random

import numpy as np
import pytest
import safetensors.numpy
import tokenizers
from transformers import PreTrainedTokenizerFast

from tests.toy import COLOURS, FILLER, ROOT, THINGS

POSITIONS = 128
CONFIG = """
task = "planning"
precision = "float32"
model = {{ encoder = "{encoder}", dropout = 0, attention_dropout = 0 }}
data = {{ train = "{folder}/train.txt", eval = "{folder}/dev.txt" }}
inputs = {{ setting = "gold_type", length = 96 }}
top = {{ width = 32, dropout = 0 }}
train = {{ steps = 120, batch_size = 8 }}
optimizer.learning_rate = 1e-2
mesh.data = 2
"""


def dialogue(rng, asked, colour=None):
    """The first topic is in the history, the second in the profile, and the third follows from its type."""
    colour = colour or rng.choice(COLOURS)
    turns = [
        (f"[1] what is the {asked}?", "Q&A", asked),
        (rng.choice(FILLER), "Q&A", asked),
        ("and then", "Q&A", asked),
        ("[2] it rained", "Music recommendation", colour),
        ("[3] all day", "Say goodbye", "Say goodbye"),
        ("there", "Say goodbye", "Say goodbye"),
    ]
    names = ("conversation", "goal_type_list", "goal_topic_list")
    return dict(zip(names, map(list, zip(*turns, strict=True)), strict=True)) | {
        "goal": f"[1] Q&A({asked})-->[2] Music recommendation({colour})",
        "user_profile": {"colour": [colour]},
        "knowledge": [[]] * len(turns),
    }


def write_durecdial(path, dialogues):
    path.write_text("".join(json.dumps(x) + "\n" for x in dialogues))
    return path


def write_generator(folder, family, texts):
    """The reference model, with more words and positions."""
    bpe = tokenizers.ByteLevelBPETokenizer()
    bpe.train_from_iterator(
        texts, vocab_size=400, special_tokens=["<s>", "<pad>", "</s>"], show_progress=False
    )
    if family == "bart":
        bpe.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    tokenizer = tokenizers.Tokenizer.from_str(bpe.to_str())
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)

    reference, rng = ROOT / "tests/references" / family, np.random.default_rng(0)
    sizes = {12: 400, 20: POSITIONS, 22: POSITIONS + 2}
    tensors = {}
    for name, x in safetensors.numpy.load_file(reference / "model.safetensors").items():
        is_table = any(part in name for part in ("wte", "wpe", "shared", "embed_", "lm_head", "logits_bias"))
        shape = [sizes.get(size, size) if is_table else size for size in x.shape]
        is_scale = x.ndim == 1 and name.endswith("weight")
        tensors[name] = (is_scale + (x.ndim > 1) * rng.normal(0, 0.1, shape)).astype(np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    larger = {"vocab_size": 400, "n_positions": POSITIONS, "max_position_embeddings": POSITIONS}
    (folder / "config.json").write_text(
        json.dumps(json.loads((reference / "config.json").read_text()) | larger)
    )


@pytest.fixture(scope="session")
def plans(files, tmp_path_factory):
    """A folder with the data, and a config for each kind. Dev also asks about things that training lacks."""
    folder, rng = tmp_path_factory.mktemp("plans"), random.Random(0)
    *rare, new, newer = rng.sample([f"{a} {b}" for a in THINGS[:4] for b in FILLER], 28)
    train = [dialogue(rng, x) for x in THINGS[:4] * 10] + [dialogue(rng, x, f"{x} red") for x in rare]
    write_durecdial(folder / "train.txt", train)
    write_durecdial(folder / "dev.txt", [dialogue(rng, asked) for asked in [*THINGS[:4], new, newer] * 3])
    texts = [
        f" {x}"
        for one in train
        for key in ("conversation", "goal_type_list", "goal_topic_list")
        for x in one[key]
    ]
    for kind in ("ranker", "bert", "gpt2", "bart"):
        encoder = files / "encoder"
        if kind in ("gpt2", "bart"):
            write_generator(encoder := folder / kind, kind, [*texts, *[" user: agent: colour:"] * 99])
        config = CONFIG.format(encoder=encoder, folder=folder).replace(
            "{ encoder", f'{{ kind = "{kind}", encoder'
        )
        (folder / f"{kind}.toml").write_text(config)
    return folder
