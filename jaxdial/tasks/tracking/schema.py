"""A `schema.json` of the schema-guided format: services, with their slots and intents."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any, Self

import pydantic
from pydantic import BaseModel, Field

from jaxdial.errors import InputError
from jaxdial.records import nearest, read_json, validate
from jaxdial.text.normalize import nfc

NO_INTENT = "NONE"
DONTCARE = "dontcare"
MAX_SERVICES, MAX_SLOTS, MAX_INTENTS = 200, 100, 200


def plain(value: str) -> str:
    """Two spellings are one value if this is equal."""
    return " ".join(nfc(value).casefold().split())


def unknown(name: str, kind: str, known: Collection[str]) -> str:
    """The cause of an error, for a name that is none of `known`."""
    near = nearest(name, known)
    return f"{name!r} is not {kind}" + (f"; did you mean {near}?" if near else "")


class Slot(BaseModel, frozen=True):
    name: str = Field(min_length=1)
    is_categorical: bool = False
    possible_values: list[str] = []


class Intent(BaseModel, frozen=True):
    name: str = Field(min_length=1)
    is_transactional: bool = False
    required_slots: list[str] = []
    #: Each one's default.
    optional_slots: dict[str, str] = {}

    @cached_property
    def slots(self) -> list[str]:
        return list(dict.fromkeys([*self.required_slots, *self.optional_slots]))


class Service(BaseModel, frozen=True):
    service_name: str = Field(min_length=1)
    slots: list[Slot] = Field(max_length=MAX_SLOTS)
    intents: list[Intent] = Field(max_length=MAX_INTENTS)

    @pydantic.model_validator(mode="after")
    def _names_agree(self) -> Self:
        _once("slot", (slot.name for slot in self.slots))
        _once("intent", [NO_INTENT, *(intent.name for intent in self.intents)])
        for intent in self.intents:
            for name in intent.slots:
                if name not in self.slot:
                    cause = unknown(name, f"a slot of {self.service_name}", self.slot)
                    raise ValueError(f"has a fault in the intent {intent.name}: {cause}")
        return self

    @cached_property
    def slot(self) -> dict[str, Slot]:
        return {slot.name: slot for slot in self.slots}

    @cached_property
    def intent(self) -> dict[str, Intent]:
        """Between goals the intent is NONE, which has no slots."""
        return {intent.name: intent for intent in [Intent(name=NO_INTENT), *self.intents]}


class Schema(BaseModel, frozen=True):
    services: list[Service] = Field(min_length=1, max_length=MAX_SERVICES)

    @pydantic.model_validator(mode="after")
    def _distinct(self) -> Self:
        _once("service", (service.service_name for service in self.services))
        return self

    @cached_property
    def service(self) -> dict[str, Service]:
        return {service.service_name: service for service in self.services}

    def intent(self, service: str, intent: str) -> Intent:
        return self.service[service].intent[intent]

    def to_json(self) -> Any:
        return self.model_dump()["services"]


def read_schema(path: str) -> Schema:
    services = read_json(path)
    if not isinstance(services, list):
        raise InputError(f"{path}: should be a list of services")
    return validate(Schema, {"services": services}, path)


def _once(kind: str, names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"has the {kind} {repeated[0]!r} twice")
