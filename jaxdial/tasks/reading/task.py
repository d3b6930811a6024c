"""The transformer reader as a task."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from jaxdial.backbones import Checkpoint, SpanReader, encoder, save_reader
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.batches import Pack
from jaxdial.engine.encoders import Backbone
from jaxdial.engine.pointing import Excerpt, Findings, Pointing, PointsAtTokens, Span, gather
from jaxdial.engine.task import Result, Task, official_ids
from jaxdial.records import read_json, write_json
from jaxdial.tasks.reading.config import ReadingConfig
from jaxdial.tasks.reading.data import Question, parse_question, read_squad
from jaxdial.text.korean import has_hangul
from jaxdial.text.metrics import Metric, answer_scores, percent


class Reading(PointsAtTokens, Task[ReadingConfig, Question, Excerpt]):
    config_type = ReadingConfig
    main_score = "f1"
    sharding = encoder.SHARDING

    read = staticmethod(read_squad)
    parse = staticmethod(parse_question)

    def __init__(self, config: ReadingConfig, backbone: Backbone, saw_unanswerable: bool) -> None:
        self.config, self.backbone, self._saw_unanswerable = config, backbone, saw_unanswerable
        self.module = SpanReader(backbone.config, runtime.compute_dtype(config.precision), config.attention)
        self.row_length = min(config.windows.length, backbone.config.max_length)
        self.pointing = Pointing(
            self.module,
            backbone.tokenizer,
            self.row_length,
            config.windows.overlap,
            config.windows.question_tokens,
            config.answers.max_tokens,
        )

    @staticmethod
    def topic(example: Question) -> str:
        return example.title or example.context

    @classmethod
    def prepare(cls, config: ReadingConfig, examples: Sequence[Question]) -> tuple[Self, Params]:
        checkpoint = Checkpoint.open(config.model.encoder)
        # With no examples to go by, this is a reader from the Hub, which may have seen any.
        saw_unanswerable = not len(examples) or any(not example.answers for example in examples)
        task = cls(config, Backbone.from_checkpoint(config.model, checkpoint), saw_unanswerable)
        return task, checkpoint.read_weights()

    def save(self, folder: Path) -> None:
        self.backbone.save(folder)
        write_json(folder / "reading.json", {"saw_unanswerable": self._saw_unanswerable})

    @classmethod
    def restore(cls, config: ReadingConfig, folder: Path) -> Self:
        return cls(config, Backbone.restore(config.model, folder), **read_json(folder / "reading.json"))

    def export(self, params: Params, folder: Path) -> None:
        save_reader(folder, self.backbone.config, params)
        self.backbone.tokenizer.save(folder)

    def check(self, examples: Sequence[Question], place: str) -> None:
        self.backbone.check_script([example.context for example in examples], place)
        self.backbone.check_script([example.question for example in examples], place)

    def encode(self, examples: Sequence[Question], train: bool) -> list[Excerpt]:
        questions = self.backbone.tokenizer.ids([example.question.strip() for example in examples])
        contexts = self.backbone.tokenizer.tokenize([example.context for example in examples])
        return [
            excerpt
            for index, example in enumerate(examples)
            for excerpt in self.pointing.windows(
                index, questions[index], contexts[index], train=train, span=example.span, top_k=example.top_k
            )
        ]

    def decode(
        self, examples: Sequence[Question], outputs: Iterable[tuple[Pack[Excerpt], Any]]
    ) -> list[Result]:
        found = gather(outputs)
        return [self._result(example, found[index]) for index, example in enumerate(examples)]

    def _result(self, example: Question, findings: Findings) -> Result:
        """Scores are one softmax over all the spans of the context and, where allowed, "no answer"."""
        spans, log_total, settings = findings.spans, findings.log_total, self.config.answers
        allow_none = self._saw_unanswerable if settings.allow_none is None else settings.allow_none
        if allow_none or not spans:
            none = Span(findings.null_logit + settings.none_bias, 0, 0)
            spans = sorted([*spans, none], key=lambda span: -span.logit)[: example.top_k]
            log_total = np.logaddexp(log_total, none.logit)
        answers = [
            {
                "answer": example.context[start:end],
                "start": start,
                "end": end,
                "score": min(1.0, math.exp(logit - log_total)),
            }
            for logit, start, end in spans
        ]
        identity = {} if example.id is None else {"id": example.id}
        return identity | answers[0] | ({"answers": answers} if example.top_k > 1 else {})

    def score(self, examples: Sequence[Question], results: Sequence[Result]) -> dict[str, Any]:
        metric = self._metric(examples)
        pairs = list(zip(examples, results, strict=True))
        matches, f1s = zip(*(answer_scores(r["answer"], e.answers, metric) for e, r in pairs), strict=True)
        scores: dict[str, Any] = {"exact_match": percent(matches), "f1": percent(f1s)}
        for name, answerable in (("has_answer_f1", True), ("no_answer_f1", False)):
            if part := [
                f1 for example, f1 in zip(examples, f1s, strict=True) if bool(example.answers) == answerable
            ]:
                scores[name] = percent(part)
        return scores | {"metric": metric}

    def _metric(self, examples: Sequence[Question]) -> Metric:
        if self.config.answers.metric != "auto":
            return self.config.answers.metric
        korean = sum(has_hangul(example.question) for example in examples)
        return "korquad" if 2 * korean > len(examples) else "squad"

    def official(self, examples: Sequence[Question], results: Sequence[Result]) -> dict[str, str]:
        ids = official_ids(example.id for example in examples)
        return {id_: result["answer"] for id_, result in zip(ids, results, strict=True)}
