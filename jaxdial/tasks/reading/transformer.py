"""The transformer reader as a task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from jaxdial.backbones import Checkpoint, SpanReader, encoder, save_reader
from jaxdial.backbones.hub import Params
from jaxdial.engine import runtime
from jaxdial.engine.encoders import Backbone
from jaxdial.tasks.reading.config import ReadingConfig
from jaxdial.tasks.reading.data import Question
from jaxdial.tasks.reading.task import Reading


class TransformerReading(Reading):
    sharding = encoder.SHARDING

    def __init__(self, config: ReadingConfig, backbone: Backbone, **seen: Any) -> None:
        self.backbone = backbone
        self.module = SpanReader(backbone.config, runtime.compute_dtype(config.precision), config.attention)
        super().__init__(
            config, backbone.tokenizer, min(config.windows.length, backbone.config.max_length), **seen
        )

    @classmethod
    def begin(cls, config: ReadingConfig, examples: Sequence[Question], **seen: Any) -> tuple[Self, Params]:
        checkpoint = Checkpoint.open(config.model.encoder)
        return cls(
            config, Backbone.from_checkpoint(config.model, checkpoint), **seen
        ), checkpoint.read_weights()

    @classmethod
    def reopen(cls, config: ReadingConfig, folder: Path, **seen: Any) -> Self:
        return cls(config, Backbone.restore(config.model, folder), **seen)

    def save(self, folder: Path) -> None:
        super().save(folder)
        self.backbone.save(folder)

    def export(self, params: Params, folder: Path) -> None:
        save_reader(folder, self.backbone.config, params)
        self.backbone.tokenizer.save(folder)
