"""Questions per second beside PyTorch at its best: bfloat16, sorted by length, its fastest batch size.

Both sides are timed warm, from tokenising through decoding, on the same random questions.
"""

import random
import time

import typer
from peer import Peer, compare

import jaxdial
from jaxdial.engine.sources import open_source


def main(
    model: str = "deepset/roberta-base-squad2",
    data: str = "squad2/dev-v2.0.json",
    questions: int = 400,
    rounds: int = 3,
    seed: int = 0,
    batch_size: list[int] = (1, 2, 4, 8, 16),
) -> None:
    reader = jaxdial.load(model, {"precision": "bfloat16"})
    examples = random.Random(seed).sample(open_source(type(reader.task), data, "eval").examples, questions)
    pairs = [(example.question.strip(), example.context) for example in examples]
    records = [{"question": question, "context": context} for question, context in pairs]

    peer = Peer(model, length=384, overlap=128, longest=30, allow_none=True)
    # The middle of the sorted order pads as little as the whole set will.
    peer.tune(sorted(pairs, key=lambda pair: len(pair[1]))[questions // 2 :][:32], batch_size)
    ours, (_, theirs) = reader.batch(records), peer.run(pairs)
    same = sum(result["answer"] == answer for result, answer in zip(ours, theirs, strict=True))
    print(f"{same} of {questions} answers are equal; PyTorch's batch size is {peer.settings['batch_size']}")

    def our_rate(*batches: list[dict[str, str]]) -> float:
        began = time.perf_counter()
        return sum(len(reader.batch(batch)) for batch in batches) / (time.perf_counter() - began)

    stock = Peer(model, keep_memory=False)
    stock.settings = peer.settings
    stock.run(pairs[:32])
    compare(
        "batch",
        rounds,
        jaxdial=lambda: our_rate(records),
        pytorch=lambda: questions / peer.run(pairs)[0],
        pytorch_with_stock_allocator=lambda: questions / stock.run(pairs)[0],
    )

    singly = {
        "jaxdial": lambda: our_rate(*([record] for record in records[:30])),
        "pytorch": lambda: 30 / sum(peer.run([pair])[0] for pair in pairs[:30]),
    }
    for warm_up in singly.values():
        warm_up()
    compare("one at a time", rounds, **singly)


if __name__ == "__main__":
    typer.run(main)
