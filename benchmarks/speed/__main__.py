"""`python benchmarks/speed [CASE]...`: jaxdial and its peers in turn, as a table. See docs/speed.md."""

import os
import statistics
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Annotated, Any

import platformdirs
import typer
from cases import CASES, Case
from setting import Setting, Side
from workers import Worker

from jaxdial import InputError

FOLDER = platformdirs.user_cache_path("jaxdial") / "benchmarks"
HEADER = "Case", "Unit", "jaxdial", "Peer", "Its rate", "Ratio", "Peak MiB", "Of the ceiling", "Notes"


def rows(name: str, case: Case, setting: Setting, rounds: int) -> None:
    with closing(setting.start(case.ours)) as ours:
        names = list(case.peers)
        for some in [[x] for x in names] if case.large else [names]:
            with ExitStack() as stack:
                peers = [stack.enter_context(closing(setting.start(case.peers[x]))) for x in some]
                rounds_ = range(min(rounds, case.most_rounds))
                mine, *others = zip(*([x.measure() for x in (ours, *peers)] for _ in rounds_), strict=True)
            ceiling = setting.ceilings[case.ours.arguments.get("precision", setting.precision)]
            seconds = statistics.median(x["seconds"] for x in mine)
            share = (
                f"{ours.ready['operations'] / seconds / ceiling:.0%}"
                if (ours.ready["operations"] or 0) > 0
                else ""
            )
            own = name, case.unit, _figure(ours, mine, case.unit)
            if not peers:
                _print(*own, "none", "", "", f"{mine[-1]['peak']:,}", share, "")
            for label, peer, theirs in zip(some, peers, others, strict=True):
                ratios = sorted(x / y for x, y in zip(_rates(ours, mine), _rates(peer, theirs), strict=True))
                ratio = f"{statistics.median(ratios):.2f}" + f" ({ratios[0]:.2f} to {ratios[-1]:.2f})" * (
                    len(ratios) > 1
                )
                peaks = f"{mine[-1]['peak']:,} / {theirs[-1]['peak']:,}"
                notes = ", ".join(filter(None, (peer.ready["note"], _agreement(mine[-1], theirs[-1]))))
                _print(*own, label, _figure(peer, theirs, case.unit), ratio, peaks, share, notes)


def _rates(worker: Worker, measures: tuple) -> list[float]:
    return [worker.ready["count"] / x["seconds"] for x in measures]


def _figure(worker: Worker, measures: tuple, unit: str) -> str:
    rate = statistics.median(_rates(worker, measures))
    figure = {"s": 1 / rate, "ms": 1000 / rate}.get(unit, rate)
    return f"{figure:.3g}" if figure < 999 else f"{figure:,.0f}"


def _agreement(ours: dict[str, Any], theirs: dict[str, Any]) -> str:
    if not (ours["answers"] and theirs["answers"]):
        return ""
    same = sum(x == y for x, y in zip(ours["answers"], theirs["answers"], strict=True))
    return f"{same} of {len(ours['answers'])} answers equal"


def _print(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main(
    cases: Annotated[list[str] | None, typer.Argument(help=f"Beginnings of: {', '.join(CASES)}.")] = None,
    rounds: Annotated[int, typer.Option(min=1)] = 3,
    scale: Annotated[
        float | None, typer.Option(help="Multiplies the work. Default: 1, or 16 on a GPU.")
    ] = None,
    precision: Annotated[str, typer.Option(help="auto, float32 or bfloat16, for both sides.")] = "auto",
    random_weights: Annotated[
        bool, typer.Option(help="Needs only the models' configs and tokenizers.")
    ] = False,
    folder: Annotated[Path, typer.Option(help="Keeps the peers and the generated inputs.")] = FOLDER,
    seed: int = 0,
) -> None:
    if unknown := [x for x in cases or () if not any(name.startswith(x) for name in CASES)]:
        raise typer.BadParameter(f"no case begins with {unknown[0]!r}; they are {', '.join(CASES)}")
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peers need the GPU's memory too.
    setting = Setting(folder.resolve(), precision, scale, random_weights, seed)
    ceilings = ", ".join(f"{name} {rate / 1e9:,.0f}" for name, rate in setting.ceilings.items())
    print(f"{setting.device}, in {setting.precision}. Ceilings, in 10^9 operations per second: {ceilings}.")
    if setting.accelerated or not cases:
        print(setting.once(Side("hardware.check_attention", packs=32 if setting.accelerated else 1)))
    print()
    _print(*HEADER)
    _print(*["---"] * len(HEADER))
    failures = []
    for name in filter(lambda name: name.startswith(tuple(cases or [""])), CASES):
        try:
            rows(name, CASES[name](setting), setting, rounds)
        except (ChildProcessError, InputError) as error:
            failures.append(f"{name}: {error}")
    if failures:
        raise SystemExit("\n".join(failures))


if __name__ == "__main__":
    typer.run(main)
