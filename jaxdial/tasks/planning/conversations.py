"""The ranker's groups, and how they are packed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from jaxdial.backbones.tokenizer import Tokenized, Tokens
from jaxdial.engine.batches import Pack, one_pack
from jaxdial.tasks.planning.candidates import Listed
from jaxdial.tasks.planning.data import Turn
from jaxdial.text.packing import bucket, first_fit

#: A pack has room for so many utterances a row, and half as many turns.
UTTERANCES_PER_ROW = 10
_ROWS = 8


@dataclass(frozen=True)
class Conversation:
    """Turns that continue each other, with the utterances of the last."""

    numbers: Sequence[int]
    turns: Sequence[Turn]
    sequences: Sequence[Tokens]
    words: Sequence[Tokenized]
    listed: Listed


def pack_conversations(groups: Sequence[Conversation], row_length: int) -> list[Pack[Conversation]]:
    """First fit, into packs of one shape unless a conversation is long or alone."""

    def size(group: Conversation) -> np.ndarray:
        """The rows that its tokens, its utterances and its turns each need."""
        tokens = sum(max(len(x.ids), row_length // 16) for x in group.sequences)
        places = np.array([len(group.sequences) + 1, 2 * len(group.turns)]) / UTTERANCES_PER_ROW
        return np.array([1.02 * tokens / row_length, *places])

    ordered = sorted(groups, key=lambda group: -size(group)[0])
    sizes, packs = np.array([*map(size, ordered)]), []
    for members in first_fit(sizes, _ROWS):
        pack, used = one_pack([ordered[n] for n in members], row_length), sizes[members].sum(axis=0)
        rows = bucket(max(pack.shape[0], int(np.ceil(used.max()))), _ROWS if len(groups) > 1 else 2)
        packs.append(replace(pack, shape=(rows, row_length)))
    return packs
