"""A tiny encoder and generated questions, small enough to train in seconds."""

import json
import os
import random
import string
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from transformers import BertTokenizer

import jaxdial
from jaxdial.backbones import EncoderConfig, SpanReader, save_reader
from jaxdial.engine.events import read_curves

ROOT = Path(__file__).parents[1]
THINGS = ["fox", "boat", "door", "hat", "kite", "lamp"]
COLOURS = ["red", "blue", "green", "black", "white"]
FILLER = ["and", "then", "it", "rained", "all", "day", "there"]
KOREAN = "대한민국의 수도는 서울이다. 세종은 1443년에 한글을 만들었다. 어디인가 누가 언제"
CHINESE = "中国的首都是北京市哪里"
CONFIG = """
task = "reading"
precision = "float32"
model.encoder = "{folder}/encoder"
data = {{ train = "{folder}/train.json", eval = "{folder}/dev.json" }}
train = {{ steps = 6, batch_size = 24, log_every = 1 }}
optimizer.learning_rate = 3e-3
windows = {{ length = 32, overlap = 8 }}
answers.max_tokens = 4
mesh.data = 1
"""


def write_encoder(folder, layers=1, positions=64, lower=False):
    letters = sorted(set(string.ascii_lowercase + string.digits + ".,?[]" + KOREAN + CHINESE) - {" "})
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "is", "what", "colour", *THINGS, *COLOURS]
    vocabulary = [*words, *FILLER, *letters, *(f"##{letter}" for letter in letters)]
    config = EncoderConfig(
        vocab_size=len(vocabulary),
        hidden_size=32,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=64,
        max_position_embeddings=positions,
    )
    folder.mkdir(parents=True)
    ids = {token: index for index, token in enumerate(vocabulary)}
    BertTokenizer(vocab=ids, do_lower_case=lower).save_pretrained(folder)
    params = jax.jit(SpanReader(config).init)(jax.random.key(0), jnp.zeros((1, 1), int))["params"]
    save_reader(folder, config, jax.tree.map(lambda x: np.asarray(x) * (5 if x.ndim > 1 else 1), params))


def questions(count, seed=0, longest=12):
    """Each context gives one thing's colour among filler words. Every fourth gives none."""
    rng, records = random.Random(seed), []
    for number in range(count):
        thing, colour = rng.choice(THINGS), rng.choice(COLOURS)
        before, after = (" ".join(rng.choices(FILLER, k=rng.randint(1, longest))) for _ in range(2))
        answerable = number % 4 > 0
        context = f"{before} the {thing} is {colour if answerable else 'there'}. {after}"
        answers = [{"text": colour, "answer_start": context.index(f" {colour}.") + 1}] if answerable else []
        question = f"what colour is the {thing}?"
        records.append({"id": f"q{number}", "question": question, "context": context, "answers": answers})
    return records


def write_squad(path, records):
    articles = [
        {"title": record["id"], "paragraphs": [{"context": record["context"], "qas": [record]}]}
        for record in records
    ]
    path.write_text(json.dumps({"version": "v2.0", "data": articles}))
    return path


def talk(assistant, *turns):
    replies, state = [], None
    for turn in turns:
        reply, state = assistant(turn, state)
        replies.append(reply)
    return replies, state


def command(*arguments):
    return [sys.executable, "-m", "jaxdial", *map(str, arguments)]


def logged(run, tag):
    return read_curves(jaxdial.Run(run)).get(tag, {})


def weights(run):
    return jax.device_get(jaxdial.load(run).params)


def xla_flags(level):
    """Level 0 compiles soonest. A long training repays level 1."""
    return f"--xla_backend_optimization_level={level} --xla_llvm_disable_expensive_passes=true"


def shared_folder(tmp_path_factory, name):
    """The same one for all workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    return folder


def on_two_hosts(script, *arguments):
    """The last line that `script` prints in each of two processes, as JSON. They listen on loopback alone."""
    address = f"127.0.0.1:{20000 + os.getpid() % 10000}"
    preamble = """
import functools, json, sys, jaxdial
from jax._src.lib import _jax
_jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
address, rank, *arguments = sys.argv[1:]
"""
    hosts = [
        subprocess.Popen(
            [sys.executable, "-c", preamble + script, address, rank, *arguments],
            stdout=subprocess.PIPE,
            env=os.environ | {"JAX_COORDINATOR_BIND_ADDRESS": address},
        )
        for rank in "01"
    ]
    try:
        return [json.loads(host.communicate(timeout=400)[0].splitlines()[-1]) for host in hosts]
    finally:
        for host in hosts:
            host.kill()


def real_data(name):
    path = Path(os.environ.get("JAXDIAL_DATA", Path.home() / ".cache/jaxdial")) / name
    if not path.exists():
        pytest.skip(f"needs {name} under $JAXDIAL_DATA")
    return path


def run_with_pytorch(script, *arguments):
    """What `script` prints, as JSON, when it runs in an environment with torch and transformers."""
    if "JAXDIAL_PEER_PYTHON" not in os.environ:
        pytest.skip("needs $JAXDIAL_PEER_PYTHON, a Python with torch and transformers")
    python = os.environ["JAXDIAL_PEER_PYTHON"]
    return json.loads(subprocess.check_output([python, "-c", script, *map(str, arguments)]))
