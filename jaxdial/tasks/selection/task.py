"""What the three kinds of selection model have in common: data, assets, results and scores."""

import hashlib
import threading
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import cachetools
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from jaxdial.backbones import Checkpoint, Tokenizer, encoder
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Arrays, Group, Pack, padded
from jaxdial.engine.critic import reward_arrays
from jaxdial.engine.encoders import Backbone
from jaxdial.engine.task import Result, Task, official_ids
from jaxdial.records import MAX_TEXT_CHARACTERS, read_json, write_json
from jaxdial.tasks.selection.config import SelectionConfig
from jaxdial.tasks.selection.data import Document, Turn, Utterance, parse_turn
from jaxdial.tasks.selection.doc2dial import document_files, read_doc2dial
from jaxdial.text.lexical import GramIndex
from jaxdial.text.metrics import answer_scores, answer_words, percent
from jaxdial.text.packing import bucket
from jaxdial.text.terms import answer_terms, text_terms


class TokenizedDocument:
    """Each span is tokenised alone. Token i belongs to span `spans[i]`."""

    def __init__(self, document: Document, tokenizer: Tokenizer) -> None:
        self.texts = document.span_texts()
        by_span = tokenizer.ids([f" {text.strip()}" if text.strip() else "" for text in self.texts])
        self.lengths = np.array([len(ids) for ids in by_span])
        self.ids = np.concatenate(by_span)
        self.spans = np.repeat(np.arange(len(by_span)), self.lengths)

    @cached_property
    def grams(self) -> GramIndex:
        return GramIndex(self.texts)

    @cached_property
    def layout(self) -> np.ndarray:
        """Each span's length, its place, the line breaks before it, and how it begins and ends."""
        rows, before = [], "\n"
        for number, (text, length) in enumerate(zip(self.texts, self.lengths, strict=True)):
            core = text.strip() or " "
            gap_before = before[len(before.rstrip()) :] + text[: len(text) - len(text.lstrip())]
            endings = [core[-1] in marks for marks in (".!。", ",;", ":", "?")]
            place = [number == 0, number / len(self.texts), np.exp(-number / 8)]
            rows.append(
                [np.log1p(length) / 2, *place, min(2, gap_before.count("\n")), core[0].islower(), *endings]
            )
            before = text
        return np.array(rows, np.float32)


class Selection[G: Group](Task[SelectionConfig, Turn, G]):
    config_type = SelectionConfig
    main_score = "f1"
    sharding = encoder.SHARDING
    kinds: ClassVar[dict[str, type["Selection"]]]

    read = staticmethod(read_doc2dial)
    companions = staticmethod(document_files)
    parse = staticmethod(parse_turn)

    def __init__(self, config: SelectionConfig, backbone: Backbone, seen_answers: set[str]) -> None:
        self.config, self.backbone, self._seen_answers = config, backbone, seen_answers
        self.row_length = min(config.windows.length, backbone.config.max_length)
        self.module = self.build(backbone.config, runtime.compute_dtype(config.precision), config.attention)
        self.documents = cachetools.LRUCache[Document, TokenizedDocument](
            MAX_TEXT_CHARACTERS,
            lambda tokenized: min(MAX_TEXT_CHARACTERS, 200 + sum(map(len, tokenized.texts))),
        )
        self._lock = threading.Lock()

    @abstractmethod
    def build(self, *encoder_arguments: Any) -> Any:
        """The module, around an `Encoder(*encoder_arguments)`."""

    @staticmethod
    def topic(example: Turn) -> str:
        return example.document.text

    @classmethod
    def prepare(cls, config: SelectionConfig, examples: Sequence[Turn]) -> tuple[Any, Params]:
        checkpoint = Checkpoint.open(config.model.encoder)
        backbone = Backbone.from_checkpoint(config.model, checkpoint)
        task = cls.kinds[config.model.kind](config, backbone, {_fingerprint(turn) for turn in examples})
        weights = checkpoint.read_weights()
        # Only the token-span model can use a reader's head.
        return task, weights if config.model.kind == "tokens" else {"encoder": weights["encoder"]}

    def save(self, folder: Path) -> None:
        self.backbone.save(folder)
        write_json(folder / "seen_answers.json", sorted(self._seen_answers))

    @classmethod
    def restore(cls, config: SelectionConfig, folder: Path) -> Any:
        seen_answers = set(read_json(folder / "seen_answers.json"))
        return cls.kinds[config.model.kind](config, Backbone.restore(config.model, folder), seen_answers)

    def check(self, examples: Sequence[Turn], place: str) -> None:
        # The beginning tells the script as well as the whole, which each turn would send again.
        self.backbone.check_script([turn.document.text[:5000] for turn in examples], place)
        self.backbone.check_script([" ".join(x.text for x in turn.history[-8:]) for turn in examples], place)

    def init(self, key: PRNGKeyArray) -> Params:
        sample = Turn((Utterance("user", "a"),), Document("a", ((0, 1),)))
        (pack,) = self.pack(self.encode([sample], train=False), train=False)
        return self.module.init(key, jax.tree.map(jnp.asarray, self.collate(pack)))["params"]

    def tokenized(self, document: Document) -> TokenizedDocument:
        with self._lock:
            if document not in self.documents:
                self.documents[document] = TokenizedDocument(document, self.backbone.tokenizer)
            return self.documents[document]

    def history_ids(self, turn: Turn) -> list[np.ndarray]:
        """The utterances that a cross-encoder reads, each under its role, in the configured order."""
        settings = self.config.history
        chosen = turn.history[-settings.turns :] if settings.turns else turn.history
        ordered = chosen[::-1] if settings.order == "latest_first" else chosen
        return self.backbone.tokenizer.ids(
            [f" {x.role}: {x.text.strip()}" for x in ordered[: settings.tokens]]
        )

    def rewards(self, pack: Pack, turns: Sequence[Turn], spans: Any, shape: tuple[int, int]) -> Arrays:
        """The self-critic term's arrays, for turns that choose among these `spans` of one document.

        `shape` is the room for turns and for spans.
        """
        if not self.config.self_critic:
            return {}
        document = turns[0].document
        starts, ends = np.array(document.spans)[spans].T.tolist()
        terms = text_terms(document.text, starts, ends, "squad", self.config.answers.max_spans)
        tables = [answer_terms(terms, [turn.answer]) for turn in turns]
        rows = pack.shape[0] * pack.shape[1] * max(4, shape[0])
        return reward_arrays(tables, padded(starts, shape[1]), padded(ends, shape[1]), shape[0], rows)

    @staticmethod
    def result(turn: Turn, start: int, end: int, score: float) -> Result:
        """The characters `start` to `end`, without the white space around them."""
        text = turn.document.text[start:end]
        start, answer = start + len(text) - len(text.lstrip()), text.strip()
        identity = {} if turn.id is None else {"id": turn.id}
        return identity | {
            "answer": answer,
            "start": start,
            "end": start + len(answer),
            "score": min(1.0, score),
        }

    @classmethod
    def span_result(cls, turn: Turn, first: int, last: int, score: float) -> Result:
        spans = turn.document.spans
        return cls.result(turn, spans[first][0], spans[min(last, len(spans) - 1)][1], float(score))

    def score(self, examples: Sequence[Turn], results: Sequence[Result]) -> dict[str, Any]:
        """Also scores the turns whose answer never occurs in training."""
        scores = [
            answer_scores(r["answer"], [turn.answer]) for turn, r in zip(examples, results, strict=True)
        ]
        unseen = [
            x
            for turn, x in zip(examples, scores, strict=True)
            if _fingerprint(turn) not in self._seen_answers
        ]
        report: dict[str, Any] = {}
        for prefix, part in (("", scores), ("unseen_", unseen)):
            if part:
                matches, f1s = zip(*part, strict=True)
                report |= {f"{prefix}exact_match": percent(matches), f"{prefix}f1": percent(f1s)}
        return report | {"unseen_examples": len(unseen)}

    def official(self, examples: Sequence[Turn], results: Sequence[Result]) -> list[dict[str, Any]]:
        return [
            {"id": id_, "prediction_text": result["answer"], "no_answer_probability": 0.0}
            for id_, result in zip(official_ids(turn.id for turn in examples), results, strict=True)
        ]


def span_slots(pack: Pack, spans: int) -> int:
    """Follows the pack's height unless its spans are unusually short, so that it adds few shapes."""
    return bucket(spans, -(-pack.shape[0] * pack.shape[1] // 12))


def sample_windows(answers: Sequence[bool], count: int | None, rng: np.random.Generator) -> list[int]:
    """The windows that hold some of the answer, and random others up to `count`, in order."""
    order = sorted(rng.permutation(len(answers)).tolist(), key=lambda index: not answers[index])
    return sorted(order[: max(count, sum(answers))] if count else order)


def _fingerprint(turn: Turn) -> str:
    """A run keeps these instead of its training data's text."""
    return hashlib.sha256(" ".join(answer_words(turn.answer, "squad")).encode()).hexdigest()[:12]
