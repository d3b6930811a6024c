"""The selection models side by side on doc2dial-small, as a Markdown table.

Missing runs are trained first. Intervals come from a paired bootstrap over dialogues.
"""

import json
from pathlib import Path

import numpy as np
import typer

import jaxdial
from jaxdial.engine.sources import open_source
from jaxdial.tasks.selection import Selection
from jaxdial.text.metrics import answer_scores

DEV = "doc2dial-small/doc2dial_dial_validation.json"
ROWS = {
    "Last2": ("doc2dial_small_last2", {}),
    "All": ("doc2dial_small_all", {}),
    "Last2-r": ("doc2dial_small_last2_r", {}),
    "All-r": ("doc2dial_small_all_r", {}),
    "All-r, snapped": ("doc2dial_small_all_r", {"answers.snap": True}),
    "Attentive (the paper's)": ("doc2dial_small_paper", {}),
    "Shared (ours)": ("doc2dial_small", {}),
}


def main(runs: Path = Path("runs"), resamples: int = 10_000) -> None:
    turns = open_source(Selection, DEV, "eval").examples
    _, dialogue_of = np.unique([turn.id.rpartition("_")[0] for turn in turns], return_inverse=True)
    count = dialogue_of.max() + 1
    weights = np.random.default_rng(0).multinomial(count, [1 / count] * count, resamples)[:, dialogue_of]

    metrics, scores = {}, {}
    for label, (name, overrides) in ROWS.items():
        run, predictions = jaxdial.Run(runs / name), runs / "predictions" / f"{label}.json"
        if not (runs / name / "metrics.json").exists():
            jaxdial.train(f"selection/{name}", out=run, overrides={"data.eval": None})
        metrics[label] = run.metrics | jaxdial.evaluate(
            run, DEV, predictions=predictions, overrides=overrides
        )
        answers = {row["id"]: row["prediction_text"] for row in json.loads(predictions.read_text())}
        scores[label] = 100 * np.array([answer_scores(answers[turn.id], [turn.answer]) for turn in turns])

    print(
        "| Model | EM | F1 | Unseen EM / F1 | EM - All-r (95%) | F1 - All-r (95%) | Training | Examples/s |"
    )
    print("| --- " * 8 + "|")
    for label, row in metrics.items():
        gains = weights @ (scores[label] - scores["All-r"]) / weights.sum(axis=1, keepdims=True)
        intervals = [
            f"{low:+.1f} to {high:+.1f}" for low, high in np.percentile(gains, [2.5, 97.5], axis=0).T
        ]
        print(
            f"| {label} | {row['exact_match']:.1f} | {row['f1']:.1f} "
            f"| {row['unseen_exact_match']:.1f} / {row['unseen_f1']:.1f} "
            f"| {' | '.join(['', ''] if label == 'All-r' else intervals)} "
            f"| {row['train_seconds'] / 60:.1f} min | {row['examples_per_second']:.1f} |"
        )


if __name__ == "__main__":
    typer.run(main)
