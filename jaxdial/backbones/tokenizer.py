"""A backbone's tokenizer, with offsets into the caller's own strings."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tokenizers

from jaxdial.errors import InputError
from jaxdial.text.korean import PARTICLE_PATTERN
from jaxdial.text.normalize import Composed, compose, nfc

_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


class Tokens(NamedTuple):
    """One input of an encoder, special tokens included."""

    ids: np.ndarray
    types: np.ndarray


@dataclass(frozen=True)
class Tokenized:
    """A text's tokens. Token i covers `text[starts[i]:ends[i]]`, without the white space around it.

    A span may begin only where `can_start` and finish only where `can_end`: not on a blank token, nor
    between the tokens of one character. So different token spans are different slices of the text.
    """

    text: str
    ids: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    can_start: np.ndarray
    can_end: np.ndarray

    def __len__(self) -> int:
        return len(self.ids)

    def pieces(self, tokens: slice) -> list[str]:
        """The composed text of each of these tokens."""
        bounds = zip(self.starts[tokens].tolist(), self.ends[tokens].tolist(), strict=True)
        return [nfc(self.text[start:end]) for start, end in bounds]

    def covering(self, start: int, end: int) -> tuple[int, int] | None:
        """The first and last token of the shortest span around these characters, if they have tokens."""
        touches = (self.ends > start) & (self.starts < end)
        firsts, lasts = np.flatnonzero(touches & self.can_start), np.flatnonzero(touches & self.can_end)
        return (int(firsts[0]), int(lasts[-1])) if len(firsts) and len(lasts) else None


class Tokenizer:
    """Reads the tokenizer files in `folder`. Messages call it `name`."""

    def __init__(self, folder: Path, name: str) -> None:
        # On import, transformers advises installing PyTorch, which nothing here needs.
        logging.getLogger("transformers").addFilter(_is_not_about_pytorch)
        from transformers import AutoTokenizer

        self.name = name
        try:
            self._files = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            self._backend = tokenizers.Tokenizer.from_str(self._files.backend_tokenizer.to_str())
        except Exception as error:  # The tokenizers library raises bare Exceptions.
            raise InputError(f"{name}: the tokenizer's files cannot be read ({error})") from None
        if self.size <= len(self._files.all_special_ids):
            raise InputError(f"{name}: no tokenizer files (tokenizer.json or a vocabulary)")
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True  # A "[SEP]" in a user's text is text.
        self._template = cache(self._find_template)
        self._knows = cache(self._is_one_token)

    @property
    def size(self) -> int:
        return self._backend.get_vocab_size()

    @property
    def mask_id(self) -> int:
        if self._files.mask_token_id is None:
            raise InputError(f"{self.name}: the tokenizer has no mask token")
        return self._files.mask_token_id

    @property
    def end_id(self) -> int:
        """The token that ends a generated text."""
        if self._files.eos_token_id is None:
            raise InputError(f"{self.name}: the tokenizer has no end token")
        return self._files.eos_token_id

    def save(self, folder: Path) -> None:
        self._files.save_pretrained(folder)

    def split_particles(self) -> None:
        """Makes a token boundary before each Korean particle, so that an answer can end there.

        Only SentencePiece vocabularies need it: they hold nouns fused with particles, such as 대통령이.
        """
        if not isinstance(self._backend.model, tokenizers.models.Unigram):
            return
        from transformers import PreTrainedTokenizerFast

        split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(PARTICLE_PATTERN), "isolated")
        steps = [step for step in (self._backend.pre_tokenizer, split) if step is not None]
        self._backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(steps)
        # A model's own tokenizer class would rebuild its usual steps when it is loaded again.
        self._files = PreTrainedTokenizerFast(
            tokenizer_object=self._backend,
            model_input_names=self._files.model_input_names,
            model_max_length=self._files.model_max_length,
            **self._files.special_tokens_map,
        )

    def ids(self, texts: Sequence[str]) -> list[np.ndarray]:
        encodings = self._backend.encode_batch_fast([nfc(text) for text in texts], add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def decode(self, ids: Sequence[int] | np.ndarray) -> str:
        """The text of these tokens, without the special ones."""
        return self._backend.decode(np.asarray(ids).tolist())

    def tokenize(self, texts: Sequence[str]) -> list[Tokenized]:
        """Tokenises each distinct text once."""
        composed = {text: compose(text) for text in dict.fromkeys(texts)}
        encodings = self._backend.encode_batch([c.text for c in composed.values()], add_special_tokens=False)
        located = {x: _locate(x, composed[x], found) for x, found in zip(composed, encodings, strict=True)}
        return [located[text] for text in texts]

    def special_count(self, parts: int) -> int:
        """How many special tokens `join` adds to one part or to two."""
        return len(self._template(parts)) - parts

    def join(self, *parts: np.ndarray) -> tuple[Tokens, list[int]]:
        """Puts the model's special tokens around one or two runs of ids. Also returns where each run is."""
        ids: list[Sequence[int] | np.ndarray] = []
        types, offsets = [], []
        for part, special, token_type in self._template(len(parts)):
            if part is not None:
                offsets.append(sum(map(len, ids)))
            ids.append([special] if part is None else parts[part])
            types.append(token_type)
        return Tokens(np.concatenate(ids, dtype=np.int32), np.repeat(types, [len(x) for x in ids])), offsets

    def unreadable_letter(self, text: str) -> str | None:
        """A sample of `text`'s letters, if most of them are unknown or fall apart into bytes or jamo."""
        if text.isascii():
            return None
        text = nfc(text)
        unknown = Counter(x for x in _NOT_ASCII.findall(text) if x.isalpha() and not self._knows(x))
        mostly = unknown and 2 * unknown.total() > sum(map(str.isalpha, text))
        return unknown.most_common(1)[0][0] if mostly else None

    def _is_one_token(self, letter: str) -> bool:
        pieces = [id_ for id_ in self.ids([letter])[0].tolist() if self._backend.decode([id_], False).strip()]
        return len(pieces) == 1 and pieces[0] != self._files.unk_token_id

    def _find_template(self, parts: int) -> list[tuple[int | None, int, int]]:
        """For each place in an input: the part that goes there or None, a special token's id, the type."""
        encoding = self._backend.encode("a", "a" if parts == 2 else None)
        uses_types = "token_type_ids" in self._files.model_input_names
        places = zip(encoding.special_tokens_mask, encoding.ids, encoding.type_ids, strict=True)
        template: list[tuple[int | None, int, int]] = []
        for special, id_, token_type in places:
            if special:
                template.append((None, id_, token_type * uses_types))
            elif not template or template[-1][0] is None:
                template.append(
                    (sum(part is not None for part, _, _ in template), 0, token_type * uses_types)
                )
        if template[0][0] is not None or sum(part is not None for part, _, _ in template) != parts:
            raise InputError(
                f"{self.name}: the tokenizer adds no [CLS] and [SEP] tokens or their equivalents"
            )
        return template


def _is_not_about_pytorch(record: logging.LogRecord) -> bool:
    return "PyTorch was not found" not in record.getMessage()


def _locate(text: str, composed: Composed, encoding: tokenizers.Encoding) -> Tokenized:
    offsets = np.fromiter(chain.from_iterable(encoding.offsets), np.int64).reshape(-1, 2)
    visible = np.flatnonzero(~np.strings.isspace(np.array([composed.text]).view("U1")))
    first, stop = np.searchsorted(visible, offsets).T
    solid = first < stop
    spans = composed.to_original(np.stack([visible[first[solid]], visible[stop[solid] - 1] + 1], axis=1))

    located = np.zeros_like(offsets)
    located[solid] = spans
    apart = spans[1:, 0] >= spans[:-1, 1]
    can_start, can_end = solid.copy(), solid.copy()
    can_start[np.flatnonzero(solid)[1:]] = apart
    can_end[np.flatnonzero(solid)[:-1]] = apart
    return Tokenized(text, np.array(encoding.ids, np.int32), located[:, 0], located[:, 1], can_start, can_end)
