"""The speed of a tracking run: turns in batches, one turn alone, and simulated dialogues."""

import statistics
import time

import typer

import jaxdial
from jaxdial.engine.sources import open_source


def main(run: str, rounds: int = 3, dialogues: int = 1000) -> None:
    model = jaxdial.load(run)
    corpus = open_source(type(model.task), model.config.data.eval, "eval").examples
    requests = [
        {"history": [{"role": x.role, "text": x.text} for x in dialogue.turns[: exchange.number + 1]]}
        for dialogue in corpus
        for exchange in dialogue.exchanges()
    ]

    def evaluation() -> float:
        metrics = jaxdial.evaluate(model)
        return metrics["examples_per_second"] * metrics["turns"] / metrics["examples"]

    def batch() -> float:
        began = time.perf_counter()
        return len(model.batch(requests[::3])) / (time.perf_counter() - began)

    def milliseconds(request: dict) -> float:
        began = time.perf_counter()
        model(**request)
        return 1000 * (time.perf_counter() - began)

    measures = {
        "Turns per second, whole dialogues": evaluation,
        "Turns per second, each with its own history": batch,
        "Milliseconds for one turn": lambda: statistics.median(map(milliseconds, requests[::25])),
        "Simulated dialogues per second": lambda: jaxdial.simulate(model, dialogues)["dialogues_per_second"],
    }
    for label, measure in measures.items():
        _, *figures = [measure() for _ in range(rounds + 1)]
        print(f"{label}: {statistics.median(figures):.1f} ({min(figures):.1f} to {max(figures):.1f})")


if __name__ == "__main__":
    typer.run(main)
