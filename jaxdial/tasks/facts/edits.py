"""A run's changes to the knowledge base that it was trained with. They are one file, replaced whole."""

from pathlib import Path

import pydantic

from jaxdial.records import read_json, validate
from jaxdial.tasks.facts.knowledge import Entity, Fact
from jaxdial.tasks.facts.store import Store

EDITS = "edits.json"


class Edits(pydantic.BaseModel, frozen=True):
    entities: list[Entity] = []
    added: list[Fact] = []
    removed: list[Fact] = []

    def apply(self, trained: Store) -> Store:
        if not (self.entities or self.added or self.removed):
            return trained
        return trained.without(self.removed).extended(self.entities, self.added)


def read_edits(assets: Path) -> Edits:
    file = assets / EDITS
    return validate(Edits, read_json(file), f"the run's {EDITS}") if file.exists() else Edits()
