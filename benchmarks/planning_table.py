"""The planners side by side on durecdial2-small, as a Markdown table. Missing runs are trained first.

The baseline is TF-IDF and a linear SVM, which needs the `benchmarks` extra.
"""

from pathlib import Path
from typing import Any

import typer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import jaxdial
from jaxdial.engine.sources import open_source
from jaxdial.tasks.planning import Planning
from jaxdial.tasks.planning.data import FOUR_TYPES, Turn, plain

CONFIGS = ("bert_base", "bert_large", "gpt2", "bart_base", "durecdial_small", "durecdial_small_zh")
SETTINGS = ("gold_type", "predicted_type", "history")
PARTS = ("qa_", "poi_", "movie_", "music_", "")


def line(label: str, scores: dict[str, Any]) -> None:
    cells = [f"{scores[f'{part}{kind}_hit@1']:.1f}" for kind in ("type", "topic") for part in PARTS]
    more = f"{scores['topic_hit@3']:.1f} / {scores['topic_hit@5']:.1f} | {scores['unseen_topic_hit@1']:.1f}"
    print("|", " | ".join([label, *cells, more]), "|", flush=True)


def baseline(task: Planning, train: list[Turn], dev: list[Turn]) -> dict[str, Any]:
    """The words of the last two utterances are told apart from the others, and from the profile's."""

    def words(turn: Turn, kind: str) -> list[str]:
        parts = [
            *((min(age, 2), x.text) for age, x in enumerate(turn.history[::-1])),
            *((k, " ".join(x)) for k, x in turn.profile),
        ]
        return [f"{place}:{word}" for place, text in parts for word in plain(text).split()] + [
            turn.goal_type
        ] * (kind == "topic")

    def ranked(kind: str) -> list[list[str]]:
        model = make_pipeline(
            TfidfVectorizer(analyzer=lambda turn: words(turn, kind)), LinearSVC(random_state=0)
        )
        model.fit(train, [getattr(turn, kind) for turn in train])
        return model.classes_[(-model.decision_function(dev)).argsort(axis=1)[:, :5]].tolist()

    return task.score(
        dev, [{"types": x, "topics": y} for x, y in zip(ranked("goal_type"), ranked("topic"), strict=True)]
    )


def main(runs: Path = Path("runs"), config: list[str] = CONFIGS) -> None:
    print(
        "| Model, setting |",
        *(f"{kind}: {part[:-1] or 'total'} |" for kind in ("Type", "Topic") for part in PARTS),
        "Topic @3 / @5 | Unseen |",
    )
    print("| --- " * 13 + "|")
    for name in config:
        if not jaxdial.Run(runs / name).finished():
            jaxdial.train(f"planning/{name}", out=runs / name)
        line(f"{name}, gold_type", jaxdial.Run(runs / name).metrics)
        for setting in SETTINGS[1:] * name.startswith("durecdial"):
            line(f"{name}, {setting}", jaxdial.evaluate(runs / name, overrides={"inputs.setting": setting}))
        if name == "durecdial_small":
            task = jaxdial.load(runs / name).task
            train, dev = (
                open_source(Planning, x, "eval").examples
                for x in (task.config.data.train, task.config.data.eval)
            )
            line("SVM, gold_type", baseline(task, train, dev))
            line(
                "SVM on four types, gold_type",
                baseline(task, [x for x in train if plain(x.goal_type) in FOUR_TYPES], dev),
            )


if __name__ == "__main__":
    typer.run(main)
