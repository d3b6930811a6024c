"""Hit@k over the paper's four types, and Hit@1 over parts of the data."""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

from jaxdial.engine.task import Result
from jaxdial.tasks.planning.data import FOUR_TYPES, Turn, plain
from jaxdial.text.metrics import percent


def score_turns(turns: Sequence[Turn], results: Sequence[Result], seen: Container[str]) -> dict[str, Any]:
    """Data that has none of the four types is scored whole. `seen` holds the training topics."""
    whole = not any(plain(turn.goal_type) in FOUR_TYPES for turn in turns)
    hits: dict[str, list[bool]] = defaultdict(list)
    for turn, result in zip(turns, results, strict=True):
        own_type = FOUR_TYPES.get(plain(turn.goal_type))
        scored = own_type or whole
        for kind, gold in (("type", turn.goal_type), ("topic", turn.topic)):
            right = [plain(name) == plain(gold) for name in result[f"{kind}s"]]
            for k in (1, 3, 5) if scored else ():
                hits[f"{kind}_hit@{k}"].append(any(right[:k]))
            unseen = scored and kind == "topic" and plain(gold) not in seen
            for part in filter(None, ["all", own_type, unseen and "unseen"]):
                hits[f"{part}_{kind}_hit@1"].append(any(right[:1]))
    scores = {key: percent(hits[key]) for key in sorted(hits, key=lambda key: (key.count("_"), key))}
    return scores | {
        "scored_examples": len(hits["type_hit@1"]),
        "unseen_examples": len(hits["unseen_topic_hit@1"]),
    }
