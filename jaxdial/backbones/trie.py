"""The labels that a generator may write, as a tree of their tokens in a few flat arrays."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from flax import struct


class Trie(struct.PyTreeNode):
    """Set i of the labels, counted from 1, hangs under node i. Node 0 has no labels, and serves as padding.

    Nodes are numbered breadth first, so a node's children are consecutive.
    """

    #: The distinct tokens, and for each node the place there of the token that leads to it.
    vocabulary: Any
    words: Any
    first_children: Any
    child_counts: Any
    #: A label's index in its set, at each node that has no other label under it. Elsewhere -1.
    labels: Any
    most_children: int = struct.field(pytree_node=False)
    depth: int = struct.field(pytree_node=False)

    @classmethod
    def build(cls, *sets: Sequence[Sequence[int] | np.ndarray], end: int) -> Self:
        """Each label is its token ids, to which `end` is added. Of equal labels, the first is kept.

        >>> trie = Trie.build([[5], [5, 6]], [[7]], end=2)
        >>> trie.child_counts.tolist(), trie.labels.tolist()
        ([0, 1, 1, 2, 1, 0, 1, 0, 0], [-1, -1, 0, -1, 0, 0, 1, 0, 1])
        """
        # A node is the token that leads to it, and what remains of each label under it.
        nodes = [(end, _ended(labels, end)) for labels in ([], *sets)]
        depth = max((len(rest) for _, under in nodes for rest in under), default=1)
        first_children, child_counts = [], []
        for _, under in nodes:  # The list grows as it is walked.
            children: dict[int, dict[tuple[int, ...], int]] = defaultdict(dict)
            for rest, label in under.items():
                if rest:
                    children[rest[0]][rest[1:]] = label
            first_children.append(len(nodes))
            child_counts.append(len(children))
            nodes.extend(children.items())
        vocabulary, words = np.unique([token for token, _ in nodes], return_inverse=True)
        labels = [next(iter(under.values())) if len(under) == 1 else -1 for _, under in nodes]
        return cls(
            vocabulary.astype(np.int32),
            words.astype(np.int32),
            np.array(first_children, np.int32),
            np.array(child_counts, np.int32),
            np.array(labels, np.int32),
            most_children=max(1, *child_counts),
            depth=depth,
        )


def _ended(labels: Sequence[Sequence[int] | np.ndarray], end: int) -> dict[tuple[int, ...], int]:
    ended: dict[tuple[int, ...], int] = {}
    for index, label in enumerate(labels):
        if end in label:
            raise ValueError(f"label {index} holds the end token {end}")
        ended.setdefault((*map(int, label), end), index)
    return ended
