"""The pretrained model that a task builds on, as one of its run's assets."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self, cast

from pydantic import Field

from jaxdial.backbones import BartConfig, Checkpoint, EncoderConfig, GPT2Config, Tokenizer
from jaxdial.backbones.hub import ModelConfig, model_folder, parse_config
from jaxdial.engine.config import Section
from jaxdial.engine.runs import copy_files
from jaxdial.engine.sources import locate
from jaxdial.errors import InputError
from jaxdial.records import as_path, read_json

# A few quotations in another script are no reason to refuse a data set.
_TOLERATED_SHARE = 0.05


class EncoderSettings(Section, frozen=True):
    """The keys of `[model]` that concern the encoder."""

    encoder: str
    dropout: float | None = Field(default=None, ge=0, lt=1)
    attention_dropout: float | None = Field(default=None, ge=0, lt=1)
    split_particles: bool = True
    check_script: bool = True


@dataclass(frozen=True)
class Backbone[C: ModelConfig]:
    settings: EncoderSettings
    saved_config: C
    tokenizer: Tokenizer

    @classmethod
    def from_checkpoint(cls, settings: EncoderSettings, checkpoint: Checkpoint[C]) -> Self:
        tokenizer = Tokenizer(checkpoint.folder, checkpoint.name)
        if isinstance(checkpoint.config, EncoderConfig):
            tokenizer.special_count(2)  # Refuses a tokenizer without [CLS] and [SEP].
        # BART's last token is <mask>, which no text gives and which bart-large-cnn has no vector for.
        if tokenizer.size - isinstance(checkpoint.config, BartConfig) > (
            known := checkpoint.config.vocab_size
        ):
            raise InputError(
                f"{checkpoint.name}: the tokenizer has {tokenizer.size} tokens, the model {known}"
            )
        if settings.split_particles:
            tokenizer.split_particles()
        return cls(settings, checkpoint.config, tokenizer)

    @classmethod
    def restore(cls, settings: EncoderSettings, folder: Path) -> Self:
        kinds = EncoderConfig, GPT2Config, BartConfig
        config = parse_config(read_json(folder / "encoder.json"), "the run's encoder.json", *kinds)
        return cls(settings, config, Tokenizer(folder, settings.encoder))

    def save(self, folder: Path) -> None:
        (folder / "encoder.json").write_text(self.saved_config.model_dump_json(indent=2))
        self.tokenizer.save(folder)

    @property
    def config(self) -> C:
        """The model's config, with the run's dropout where that is set."""
        return cast(C, self.saved_config.with_dropout(self.settings.dropout, self.settings.attention_dropout))

    def check_script(self, texts: Sequence[str], place: str) -> None:
        if self.settings.check_script:
            check_script(self.tokenizer, texts, place)


def check_script(tokenizer: Tokenizer, texts: Sequence[str], place: str) -> None:
    letters = [letter for text in texts if (letter := tokenizer.unreadable_letter(text))]
    if len(letters) > _TOLERATED_SHARE * len(texts):
        raise InputError(
            f"{place}: the tokenizer of {tokenizer.name} cannot read this text's script: it has no "
            f"token for letters such as {letters[0]!r}. Use a multilingual encoder, such as "
            "FacebookAI/xlm-roberta-base, or set model.check_script = false"
        )


@contextmanager
def tokenizer_folder(name: str) -> Iterator[Path]:
    """A local folder with the tokenizer: `name` is a folder that is looked up as data is, or a Hub id."""
    try:
        source = locate(name)
    except InputError:
        if "://" in name:
            raise
        source = str(model_folder(name, weights=False))
    with tempfile.TemporaryDirectory() as folder:
        if "://" in source:
            copy_files(as_path(source), as_path(folder))
            source = folder
        yield Path(as_path(source))
