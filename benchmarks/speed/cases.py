"""What is timed, and beside what. Sizes suit two cores, and `--scale` multiplies them."""

import sys
from collections.abc import Callable
from functools import partial
from itertools import batched, chain
from pathlib import Path
from typing import Any, NamedTuple

from ours import prepared
from ours_generation import read_histories
from setting import Setting, Side

from jaxdial.engine.config import read_settings
from jaxdial.engine.sources import open_source
from jaxdial.tasks.reading import Reading
from jaxdial.tasks.selection import Selection

READER, SMALL_ENCODER = "deepset/roberta-base-squad2", "sentence-transformers/all-MiniLM-L6-v2"
HISTORY_WORDS = 70  # About the 96 tokens that our own token-span selectors read.


class Case(NamedTuple):
    #: A rate, or "s" or "ms" for the time of one.
    unit: str
    ours: Side
    peers: dict[str, Side] = {}
    #: Only one peer at a time fits in memory beside us.
    large: bool = False
    most_rounds: int = 100


def questions(setting: Setting, count: int) -> list[dict[str, Any]]:
    """From SQuAD 1.1's training articles, on which no setting of speed was chosen."""
    tuned_on = {x.title for x in open_source(Reading, "squad2/dev-v2.0.json", "eval").examples}
    examples = [
        x for x in open_source(Reading, "squad2-small/train.json", "eval").examples if x.title not in tuned_on
    ]
    return [
        {"question": x.question.strip(), "context": x.context, "answers": x.answers[:1]}
        for x in setting.sample(examples, count)
    ]


def answering(
    setting: Setting, count: int, singly: bool = False, int8: bool = False, words: int | None = None
) -> Case:
    records = [x | {"context": " ".join(x["context"].split()[:words])} for x in questions(setting, count)]
    model = setting.model(READER, "QuestionAnswering")
    both = {
        "model": model,
        "records": records,
        "singly": singly,
        "precision": "int8" if int8 else setting.precision,
    }
    peers = {} if int8 else {"PyTorch": Side("pytorch_reader.answering", **both)}
    if not setting.accelerated and both["precision"] != "bfloat16":
        peers["ONNX Runtime"] = Side("pytorch_reader.answering", onnx_folder=setting.folder, **both)
    return Case("ms" if singly else "questions/s", Side("ours.answering", **both), peers)


def command_line(setting: Setting, many: bool = False, cold: bool = False) -> Case:
    model = setting.model(SMALL_ENCODER if many else READER, "QuestionAnswering", add_head=many)
    records = questions(setting, 2000)[: None if many else 1]
    both = {"records": records, "cache": None if cold else setting.folder / "compiled"}
    ours = [sys.executable, "-m", "jaxdial", "predict", model, "--set", f"precision={setting.precision}"]
    script = [setting.peer_python, Path(__file__).with_name("pytorch_reader.py"), model, setting.precision]
    return Case(
        "questions/s" if many else "s",
        Side("workers.command", arguments=ours, warm_up=0 if cold else 256, **both),
        {"PyTorch": Side("workers.command", is_peer=True, arguments=script, warm_up=1, **both)},
        most_rounds=1 if many else 100,
    )


def fine_tuning(setting: Setting) -> Case:
    model, records = setting.model(READER, "QuestionAnswering"), questions(setting, 16)
    overrides = {"model.encoder": model, "train.batch_size": len(records), "precision": setting.precision}
    ours = Side("ours.training", config="reading/squad2", overrides=overrides, records=records)
    peer = Side("pytorch_reader.training", model=model, steps=[records], precision=setting.precision)
    return Case("examples/s", ours, {"PyTorch": peer})


def shipped(setting: Setting, config: str, head: str = "") -> dict[str, Any]:
    """A shipped config's arguments, with its encoder as the setting has it."""
    encoder = read_settings(config).get("model", {}).get("encoder")
    overrides = {"model.encoder": setting.model(encoder, head)} if encoder else {}
    return {"config": config, "overrides": overrides | {"precision": setting.precision}}


def self_critic(setting: Setting, config: str, count: int) -> Case:
    """The peer is our own step without the term."""
    plain = shipped(setting, config) | {"units": setting.size(count)}
    with_term = plain | {"overrides": plain["overrides"] | {"self_critic.form": "dcrl"}}
    return Case(
        "examples/s",
        Side("ours.training", **with_term),
        {"cross-entropy alone": Side("ours.training", **plain)},
    )


def gru(setting: Setting, length: int, batch: int) -> Case:
    both = {
        "length": length,
        "batch": batch,
        "width": 100,
        "repeats": setting.size(50_000 // (length * batch)),
    }
    both |= {"precision": setting.precision}
    return Case("ms", Side("ours.gru", **both), {"PyTorch": Side("pytorch_models.gru", **both)})


def selection(setting: Setting, train: bool) -> Case:
    """The peer is the usual token-span baseline with the same encoder, on an even sample by length."""
    ours = shipped(setting, "selection/doc2dial_small")
    turns = open_source(Selection, "doc2dial-small/doc2dial_dial_validation.json", "train").examples
    step = max(1, len(turns) // setting.size(6 if train else 12))
    records = [
        {
            "question": " ".join(
                " ".join(f"{x.role}: {x.text}" for x in turn.history[::-1]).split()[:HISTORY_WORDS]
            ),
            "context": turn.document.text,
            "answers": [turn.answer],
        }
        for turn in sorted(turns, key=lambda turn: len(turn.document.text))[step // 2 :: step]
    ]
    both = {"model": ours["overrides"]["model.encoder"], "precision": setting.precision}
    if train:
        peer = Side("pytorch_reader.training", steps=[records], attention_dropout=0.0, **both)
        return Case("turns/s", Side("ours.training", units=setting.size(4), **ours), {"PyTorch": peer})
    peer = Side("pytorch_reader.answering", records=records, longest=100, compare=False, **both)
    return Case("turns/s", Side("ours.predicting", count=setting.size(150), **ours), {"PyTorch": peer})


def generation(setting: Setting, beams: int, held: bool = False) -> Case:
    histories, labels = read_histories("durecdial2-small/en_dev.txt")
    pairs = [(text, [*labels][n % 2]) for n, text in enumerate(setting.sample(histories, 16))]
    both = {"model": setting.model("facebook/bart-base", "Seq2SeqLM"), "pairs": pairs, "labels": labels}
    both |= {"beams": beams, "held": held, "length": 256, "new_tokens": 8, "precision": setting.precision}
    ours, peer = Side("ours_generation.writing", **both), Side("pytorch_generation.writing", **both)
    return Case("generations/s", ours, {"PyTorch": peer})


def planner_training(setting: Setting) -> Case:
    """We take a dialogue in one pass. The peer takes the same tokens and targets, one example a turn."""
    ours = shipped(setting, "planning/gpt2", "CausalLM") | {"units": setting.size(3)}
    task, _, units = prepared(**ours)
    steps = [
        [
            (x.sequences[0].ids.tolist(), x.targets[0])
            for turn in chain(*some)
            for x in task.encode([turn], train=True)
        ]
        for some in batched(units, task.config.train.batch_size)
    ]
    peer = Side(
        "pytorch_planner.training", model=task.config.model.encoder, steps=steps, precision=setting.precision
    )
    return Case("turns/s", Side("ours.training", **ours), {"PyTorch": peer})


def pretraining(setting: Setting) -> Case:
    folder, passages = setting.folder / "180m", setting.size(32)
    if not (folder / "corpus").exists():
        setting.once(Side("pretraining_data.generate", folder=folder))
    overrides = {
        "model.encoder": folder / "tokenizer",
        "knowledge.path": folder / "kb",
        "precision": setting.precision,
    }
    overrides |= {"data.train": f"tfds:{folder}/corpus", "train.batch_size": passages}
    peer = partial(Side, "pytorch_facts.training", passages=passages, precision=setting.precision)
    ours = Side("ours.training", config="facts/pretrain_180m", overrides=overrides, units=passages)
    peers = {"PyTorch": peer(build_keys=True), "PyTorch with our lookup": peer(build_keys=False)}
    return Case("passages/s", ours, peers, large=True, most_rounds=2)


def fact_lookup(setting: Setting) -> Case:
    side = partial(Side, "ours_lookup.lookup", queries=32, precision=setting.precision)
    return Case(
        "s", side(build_keys=False), {"JAX with the keys built": side(build_keys=True)}, most_rounds=2
    )


def alone(setting: Setting, function: str, config: str, unit: str, **arguments: Any) -> Case:
    """For models that have no public implementation."""
    sizes = {name: setting.size(x) for name, x in arguments.items() if name in ("count", "units")}
    return Case(unit, Side(f"ours.{function}", **shipped(setting, config) | arguments | sizes))


def _predicting(config: str, unit: str, count: int, **arguments: Any) -> Callable[[Setting], Case]:
    return partial(
        alone, function="predicting", config=config, unit=unit, count=count, singly=unit == "ms", **arguments
    )


def _training(config: str, unit: str, units: int) -> Callable[[Setting], Case]:
    return partial(alone, function="training", config=config, unit=unit, units=units)


CASES: dict[str, Callable[[Setting], Case]] = {
    "reading-batch": partial(answering, count=256),
    "reading-int8": partial(answering, count=256, int8=True),
    "reading-one": partial(answering, count=12, singly=True),
    "reading-short": partial(answering, count=12, singly=True, words=25),
    "reading-train": fine_tuning,
    "command-warm": command_line,
    "command-cold": partial(command_line, cold=True),
    "command-thousands": partial(command_line, many=True),
    "critic-minilm": partial(self_critic, config="reading/squad2_small", count=16),
    "critic-mnemonic": partial(self_critic, config="reading/mnemonic_small", count=128),
    "gru-short": partial(gru, length=20, batch=32),
    "gru-long": partial(gru, length=400, batch=32),
    "gru-long-narrow": partial(gru, length=400, batch=4),
    "selection-batch": partial(selection, train=False),
    "selection-one": _predicting("selection/doc2dial_small", "ms", 30),
    "selection-train": partial(selection, train=True),
    # An untrained decoder would write every value at full length.
    "tracking-batch": _predicting("tracking/smart_home", "dialogues/s", 500, trained_steps=120),
    "tracking-one": _predicting("tracking/smart_home", "ms", 50, trained_steps=120),
    "tracking-train": _training("tracking/smart_home", "dialogues/s", 100),
    "planning-beams": partial(generation, beams=5),
    "planning-trie": partial(generation, beams=5, held=True),
    "planning-greedy": partial(generation, beams=1),
    "planning-ranker": _predicting("planning/durecdial_small", "turns/s", 300),
    "planning-train": planner_training,
    "facts-batch": _predicting("facts/metaqa", "questions/s", 1024),
    "facts-one": _predicting("facts/metaqa", "ms", 50),
    "facts-lookup": fact_lookup,
    "facts-180m": pretraining,
}
