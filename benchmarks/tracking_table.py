"""The paper's tracker with and without its base systems, as a table. Missing runs are trained first."""

from pathlib import Path
from typing import Any

import typer

import jaxdial

SCORES = ("turn_slot_f1", "slot_f1", "joint_goal", "intent_accuracy", "act_type_accuracy", "act_accuracy")
KEYS = ("base.slots", "base.intent", "base.combine_slots", "base.combine_intent")
# The paper's Table 2.
ROWS = [
    ("none", "none", "sum", "sum"),
    ("last", "none", "sum", "sum"),
    ("last", "rule", "sum", "sum"),
    ("last", "rule", "sum", "concatenation"),
    ("last", "both", "sum", "sum"),
    ("last", "both", "sum", "concatenation"),
    ("history", "both", "sum", "sum"),
    ("history", "both", "concatenation", "sum"),
    ("history", "history", "sum", "sum"),
    ("history", "history", "sum", "concatenation"),
]


def trained(run: Path, config: str, overrides: dict[str, Any]) -> jaxdial.Model:
    if not jaxdial.Run(run).finished():
        jaxdial.train(f"tracking/{config}", out=run, overrides=overrides | {"data.eval": None})
    return jaxdial.load(run)


def line(label: str, *metrics: dict[str, Any]) -> None:
    cells = [" / ".join(f"{x[key]:.1f}" if key in x else "-" for x in metrics) for key in SCORES]
    print("|", " | ".join([label, *cells]), "|", flush=True)


def main(corpus: str, runs: Path = Path("runs"), row: list[int] | None = None) -> None:
    """CORPUS is smart_home, sgd_seen or kochat. The first is scored on seen / held-out wording."""
    parts = [f"{corpus.replace('_', '-')}/dev"]
    if corpus == "smart_home":
        parts = [runs / "smart_home_corpus" / part for part in ("dev_seen", "dev")]
        if not parts[0].exists():
            jaxdial.generate("domains/smart_home.toml", parts[0].parent)
    print("|", " | ".join(["Row", *SCORES]), "|")
    print("| --- " * (len(SCORES) + 1) + "|")
    for number in row or (range(len(ROWS)) if corpus == "smart_home" else (0, 6)):
        model = trained(
            runs / f"{corpus}_row{number}", f"{corpus}_paper", dict(zip(KEYS, ROWS[number], strict=True))
        )
        line(f"{number}: {', '.join(ROWS[number])}", *(jaxdial.evaluate(model, part) for part in parts))


if __name__ == "__main__":
    typer.run(main)
