"""What all readers have in common: data, windows, results and scores."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from jaxdial.backbones import Tokenizer
from jaxdial.backbones.hub import Params
from jaxdial.engine.batches import Pack
from jaxdial.engine.encoders import check_script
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
    kinds: ClassVar[dict[str, type["Reading"]]]

    read = staticmethod(read_squad)
    parse = staticmethod(parse_question)

    def __init__(
        self, config: ReadingConfig, tokenizer: Tokenizer, row_length: int, saw_unanswerable: bool
    ) -> None:
        self.config, self.tokenizer, self.row_length = config, tokenizer, row_length
        self._saw_unanswerable = saw_unanswerable
        sizes = config.windows.overlap, config.windows.question_tokens, config.answers.max_tokens
        self.pointing = Pointing(tokenizer, row_length, *sizes, config.self_critic)

    @classmethod
    @abstractmethod
    def begin(cls, config: ReadingConfig, examples: Sequence[Question], **seen: Any) -> tuple[Self, Params]:
        """A kind's own part of `prepare`."""

    @classmethod
    @abstractmethod
    def reopen(cls, config: ReadingConfig, folder: Path, **seen: Any) -> Self:
        """A kind's own part of `restore`."""

    @staticmethod
    def topic(example: Question) -> str:
        return example.title or example.context

    @classmethod
    def prepare(cls, config: ReadingConfig, examples: Sequence[Question]) -> tuple[Any, Params]:
        # With no examples to go by, this is a reader from the Hub, which may have seen any.
        saw_unanswerable = not len(examples) or any(not example.answers for example in examples)
        return cls.kinds[config.model.kind].begin(config, examples, saw_unanswerable=saw_unanswerable)

    def save(self, folder: Path) -> None:
        write_json(folder / "reading.json", {"saw_unanswerable": self._saw_unanswerable})

    @classmethod
    def restore(cls, config: ReadingConfig, folder: Path) -> Any:
        return cls.kinds[config.model.kind].reopen(config, folder, **read_json(folder / "reading.json"))

    @property
    def may_abstain(self) -> bool:
        allowed = self.config.answers.allow_none
        return self._saw_unanswerable if allowed is None else allowed

    def check(self, examples: Sequence[Question], place: str) -> None:
        if self.config.model.check_script:
            check_script(self.tokenizer, [example.context for example in examples], place)
            check_script(self.tokenizer, [example.question for example in examples], place)

    def encode(self, examples: Sequence[Question], train: bool) -> list[Excerpt]:
        questions = self.tokenizer.ids([example.question.strip() for example in examples])
        contexts = self.tokenizer.tokenize([example.context for example in examples])
        metric = self._metric(examples)
        return [
            excerpt
            for index, example in enumerate(examples)
            for excerpt in self.pointing.windows(
                index,
                questions[index],
                contexts[index],
                train=train,
                span=example.span,
                answers=example.answers,
                metric=metric,
                top_k=example.top_k,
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
        if self.may_abstain or not spans:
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
