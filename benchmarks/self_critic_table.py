"""Does the self-critic term help? A Markdown table over five readers on squad2-small.

Each reader is trained once with cross-entropy. From there it gets equal further steps of each loss, under
paired seeds, which give the same batches and dropout. Finished runs and their scores are used again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import typer
from scipy import stats

import jaxdial
from jaxdial.engine.config import read_settings
from jaxdial.engine.sources import open_source
from jaxdial.tasks.reading import Reading
from jaxdial.text.metrics import answer_scores

DEV = "squad2-small/dev.json"
FORMS = {"none": "cross-entropy", "scst": "SCST", "dcrl": "DCRL"}
SHORTER = {"train.epochs": 0.7, "model.attention_dropout": 0, "optimizer.rates": {"words/embedding": 0}}
#: A config, its overrides, and the further steps.
READERS = {
    "rnet": ("reading/rnet_small", {}, 60),
    "fusionnet": ("reading/fusionnet_small", {}, 60),
    "conductor": ("reading/conductor_small", {}, 60),
    "mnemonic": ("reading/mnemonic_small", {}, 60),
    "minilm": ("reading/squad2_small", SHORTER, 20),
}
FURTHER_RATE = 0.2  # Of the first stage's.


def scores(run: Path, config: str, overrides: dict) -> np.ndarray:
    """Exact match, F1, and the F1 on answerable questions when the reader is made to answer."""
    kept = run.with_name(f"{run.name}.json")
    if not kept.exists():
        if not jaxdial.Run(run).finished():
            jaxdial.train(config, out=run, overrides=overrides | {"data.eval": None})
        questions = open_source(Reading, DEV, "eval").examples
        requests = [{"question": x.question, "context": x.context, "top_k": 2} for x in questions]
        pairs = list(
            zip(questions, jaxdial.load(run, {"answers.allow_none": True}).batch(requests), strict=True)
        )
        official = np.mean([answer_scores(result["answer"], x.answers) for x, result in pairs], axis=0)
        spans = [(x, next(a["answer"] for a in result["answers"] if a["answer"])) for x, result in pairs]
        forced = np.mean([answer_scores(span, x.answers)[1] for x, span in spans if x.answers])
        kept.write_text(json.dumps([100 * x for x in (*official, forced)]))
        if "init_from" in overrides:
            shutil.rmtree(run)
    return np.array(json.loads(kept.read_text()))


def with_interval(gains: np.ndarray) -> str:
    """The mean over the seeds, and half of its 95% t interval."""
    return f"{gains.mean():+.1f} ± {stats.t.ppf(0.975, len(gains) - 1) * stats.sem(gains):.1f}"


def main(
    runs: Path = Path("runs/self-critic"), seeds: int = 3, longer: int = 1, reader: list[str] = (*READERS,)
) -> None:
    """`--longer` multiplies the further steps."""
    print(
        "| Reader | Loss | EM | F1 | Gain in F1 | F1, made to answer | Gain in that |\n" + "| --- " * 7 + "|"
    )
    for name in reader:
        config, overrides, steps = READERS[name]
        match, f1, forced = scores(runs / name, config, overrides)
        print(f"| {name} | the checkpoint | {match:.1f} | {f1:.1f} | | {forced:.1f} | |")
        rate, steps = FURTHER_RATE * read_settings(config)["optimizer"]["learning_rate"], longer * steps
        further = {key: value for key, value in overrides.items() if key != "train.epochs"}
        further |= {"init_from": runs / name, "train.steps": steps, "optimizer.learning_rate": rate}
        by_form = {
            form: np.array(
                [
                    scores(
                        runs / f"{name}-{form}-{steps}-{seed}",
                        config,
                        further | {"seed": seed, "self_critic.form": form},
                    )
                    for seed in range(1, seeds + 1)
                ]
            )
            for form in FORMS
        }
        for form, by_seed in by_form.items():
            match, f1, forced = by_seed.mean(axis=0)
            gains = [""] * 3 if form == "none" else [*map(with_interval, (by_seed - by_form["none"]).T)]
            print(
                f"| | {FORMS[form]} | {match:.1f} | {f1:.1f} | {gains[1]} | {forced:.1f} | {gains[2]} |",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
