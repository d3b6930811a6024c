"""Frozen word vectors with their tokenizer, from a Hub model's embedding table or a GloVe file."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy
import tokenizers
from tokenizers import normalizers, pre_tokenizers

from jaxdial.backbones import Checkpoint, Tokenizer
from jaxdial.engine.encoders import Backbone, EncoderSettings
from jaxdial.errors import InputError
from jaxdial.records import READ_ERRORS, filesystem_of
from jaxdial.text.korean import PARTICLE_PATTERN
from jaxdial.text.normalize import nfc

MAX_LINE_CHARACTERS = 2**17
_SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}


@dataclass(frozen=True)
class WordVectors:
    tokenizer: Tokenizer
    table: np.ndarray

    @classmethod
    def from_encoder(cls, settings: EncoderSettings) -> Self:
        checkpoint = Checkpoint.open(settings.encoder)
        table = checkpoint.read_weights()["encoder"]["embeddings"]["words"]["embedding"]
        return cls(Backbone.from_checkpoint(settings, checkpoint).tokenizer, _standard(table))

    @classmethod
    def from_file(cls, path: str, texts: Iterable[str], most: int, split_particles: bool) -> Self:
        """Keeps the file's first `most` words, and any later ones that are in `texts`."""
        from transformers import PreTrainedTokenizerFast

        splitter: pre_tokenizers.PreTokenizer = pre_tokenizers.BertPreTokenizer()
        if split_particles:
            particles = pre_tokenizers.Split(tokenizers.Regex(PARTICLE_PATTERN), "isolated")
            splitter = pre_tokenizers.Sequence([splitter, particles])
        used = {word for text in set(texts) for word, _ in splitter.pre_tokenize_str(nfc(text))}
        vectors = read_vectors(path, most, used | {word.lower() for word in used})
        words = [*_SPECIAL.values(), *vectors]

        backend = tokenizers.Tokenizer(
            tokenizers.models.WordLevel({x: n for n, x in enumerate(words)}, "[UNK]")
        )
        if all(word == word.lower() for word in vectors):
            backend.normalizer = normalizers.Lowercase()
        backend.pre_tokenizer = splitter
        backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
        with tempfile.TemporaryDirectory() as folder:
            PreTrainedTokenizerFast(tokenizer_object=backend, **_SPECIAL).save_pretrained(folder)
            tokenizer = Tokenizer(Path(folder), path)
        return cls(tokenizer, np.pad(_standard(np.stack([*vectors.values()])), ((len(_SPECIAL), 0), (0, 0))))

    def save(self, folder: Path) -> None:
        self.tokenizer.save(folder)
        safetensors.numpy.save_file({"table": self.table}, folder / "vectors.safetensors")

    @classmethod
    def restore(cls, folder: Path, name: str) -> Self:
        return cls(
            Tokenizer(folder, name), safetensors.numpy.load_file(folder / "vectors.safetensors")["table"]
        )


def read_vectors(path: str, most: int, wanted: set[str]) -> dict[str, np.ndarray]:
    """Each line is a word and its numbers. Any lines above those, such as word2vec's counts, are titles."""
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for place, line in _lines(path):
        first, *numbers = line.split() if not width else line.split(maxsplit=1)
        if not width and (len(numbers) < 2 or not _is_number(numbers[0]) or not _is_number(numbers[-1])):
            continue
        width, word = width or len(numbers), nfc(first)
        if (len(vectors) >= most and word not in wanted) or word in vectors or word in _SPECIAL.values():
            continue
        numbers = line.split()[1:]
        if len(numbers) > width and not all(map(_is_number, numbers)):
            continue  # A few of GloVe's words hold spaces, which no token does.
        if len(numbers) == width - 1 and _is_number(first):
            continue  # Or are a space themselves.
        if len(numbers) != width:
            raise InputError(
                f"{place}: has {len(numbers)} numbers after its word, and the first line {width}"
            )
        try:
            vectors[word] = np.asarray_chkfinite(numbers, np.float32)
        except ValueError:
            raise InputError(
                f"{place}: the vector of {word!r} holds something other than finite numbers"
            ) from None
    if len(vectors) < 2:
        raise InputError(
            f"{path}: holds no word vectors; each line should be a word and its numbers, split by spaces"
        )
    return vectors


def _lines(path: str) -> Iterator[tuple[str, str]]:
    filesystem, name = filesystem_of(path)
    try:
        with filesystem.open(name, "rt", compression="infer", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_CHARACTERS + 1), ""), start=1):
                if len(line) > MAX_LINE_CHARACTERS:
                    raise InputError(f"{path}, line {number}: longer than {MAX_LINE_CHARACTERS:,} characters")
                if line.strip():
                    yield f"{path}, line {number}", line
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8, in GloVe's text format") from None
    except READ_ERRORS as error:
        raise InputError(f"{path}: cannot be read ({getattr(error, 'strerror', None) or error})") from None


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _standard(table: np.ndarray) -> np.ndarray:
    """Centred and of unit variance, so that one learning rate suits any table."""
    table = table - table.mean(axis=0)
    return table / (table.std() or 1)
