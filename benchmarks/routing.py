"""Which component takes each of 200 mixed turns, and how long a turn takes.

`python benchmarks/routing.py RUN...` needs runs of tracking/smart_home_en and facts/metaqa.
Turns and documents are dealt into two halves: `--calibration` is the one that the thresholds were set on.
"""

import json
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import typer

import jaxdial
from jaxdial.engine.sources import locate, open_source
from jaxdial.records import read_json
from jaxdial.tasks.planning import Planning
from jaxdial.tasks.reading import Reading
from jaxdial.tasks.selection import Selection
from jaxdial.tasks.tracking import Tracking

#: Turns that follow each other.
type Episode = list[str]

# A smart home also sets alarms, plays music and tells the weather, and the knowledge base is about films.
NOT_OFF_TOPIC = ("Alarm", "Media", "Movie", "Music", "Weather", "Calendar")


def requests() -> Iterator[Episode]:
    """A dialogue's first turn, with its answer if the corpus's system asked for a slot or a yes."""
    for dialogue in open_source(Tracking, "domains/smart_home_en.toml", "eval").examples:
        first, asked, second = [*dialogue.turns, None][:3]
        yield (
            [first.text, second.text]
            if {x.act for x in asked.acts} & {"REQUEST", "CONFIRM"}
            else [first.text]
        )


def sources(half: int) -> tuple[dict[str, str], list[tuple[str, str, int, list[Episode]]]]:
    """The documents by file name, and for each source its name, right component, turns and episodes."""
    questions = [x for x in open_source(Reading, "squad2/dev-v2.0.json", "eval").examples if x.answers]
    titles = sorted({x.title for x in questions})[half::2]
    inside, outside = titles[::2], titles[1::2]
    documents = {
        title: "\n\n".join(dict.fromkeys(x.context for x in questions if x.title == title))
        for title in inside
    }
    turns = open_source(Selection, "doc2dial-small/doc2dial_dial_validation.json", "eval").examples
    texts = sorted({x.document.text for x in turns})[half::2]
    documents |= {f"page-{number}": text for number, text in enumerate(texts)}
    openings = [[x.history[0].text] for x in turns if len(x.history) == 1 and x.document.text in texts]

    films = Path(locate("metaqa/questions-1hop-dev.jsonl")).read_text().splitlines()
    booking = [
        [x["turns"][0]["utterance"]]
        for path in sorted(Path(locate("sgd-seen/dev")).glob("dialogues*.json"))
        for x in read_json(path)
        if not x["turns"][0]["frames"][0]["service"].startswith(NOT_OFF_TOPIC)
    ]
    chat = [
        [x.history[-1].text]
        for x in open_source(Planning, "durecdial2-small/en_dev.txt", "eval").examples
        if x.history and x.goal_type.startswith(("Greet", "Food", "POI", "Point"))
    ]

    def own(episodes: list[Episode]) -> list[Episode]:
        return [*{x[0]: x for x in episodes}.values()][half::2]

    return documents, [
        ("smart_home_en", "tracker", 50, own([*requests()])),
        ("MetaQA", "facts", 50, own([[json.loads(line)["question"]] for line in films])),
        ("SQuAD", "documents", 35, [[x.question] for x in questions if x.title in inside]),
        ("Doc2Dial", "documents", 15, openings),
        ("SQuAD, other articles", "none", 20, [[x.question] for x in questions if x.title in outside]),
        ("SGD", "none", 15, own(booking)),
        ("DuRecDial", "none", 15, own(chat)),
    ]


def conversation(half: int, folder: Path, seed: int = 0) -> list[tuple[str, str, str]]:
    """Each turn with its source and its right component. The documents are written to `folder`."""
    (documents, pools), rng, mixed = sources(half), random.Random(seed), []
    for name, text in documents.items():
        (folder / f"{name}.txt").write_text(text, "utf-8")
    for source, component, count, episodes in pools:
        for episode in rng.sample(episodes, len(episodes)):
            mixed.append([(text, source, component) for text in episode[:count]])
            count -= len(mixed[-1])
    return [*chain(*rng.sample(mixed, len(mixed)))]


def main(runs: list[str], calibration: bool = False) -> None:
    with tempfile.TemporaryDirectory() as folder:
        turns = conversation(int(not calibration), Path(folder))
        assistant = jaxdial.Assistant(runs, documents=folder)
    for _ in range(2):  # The first pass compiles.
        taken, seconds, state = defaultdict(Counter), defaultdict(list), None
        for text, source, right in turns:
            began = time.perf_counter()
            reply, state = assistant(text, state)
            seconds[reply.component].append(time.perf_counter() - began)
            taken[source, right][reply.component] += 1
    for (source, right), counts in sorted(taken.items()):
        print(f"{source}, for {right}: {dict(counts)}")
    print(f"Right: {sum(counts[right] for (_, right), counts in taken.items())} of {len(turns)}")
    for component, own in {**seconds, "all": [*chain(*seconds.values())]}.items():
        print(f"{component}: median {1000 * statistics.median(own):.0f} ms, slowest {1000 * max(own):.0f} ms")


if __name__ == "__main__":
    typer.run(main)
