"""The user's Python functions, each carrying out the intent of its name."""

import inspect
import runpy
import traceback
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from jaxdial.errors import InputError
from jaxdial.records import nearest
from jaxdial.tasks.tracking.schema import DONTCARE, Intent, Schema

type Function = Callable[..., Any]
type Functions = Iterable[Function] | Mapping[str, Function]


def read_functions(path: str) -> dict[str, Function]:
    """Runs a Python file, and gives the public functions that it defines."""
    if not Path(path).is_file():
        raise InputError(f"{path}: no such file")
    try:
        names = runpy.run_path(path, run_name="functions")
    except Exception as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path
        ]
        line = f", line {lines[-1]}" if lines else ""
        raise InputError(f"{path}{line}: {describe(error)}") from None
    own = {name: x for name, x in names.items() if inspect.isfunction(x) and x.__module__ == "functions"}
    return {name: function for name, function in own.items() if not name.startswith("_")}


def by_goal(functions: Functions, schema: Schema) -> dict[tuple[str, str], tuple[str, Function]]:
    """`light_on` serves the intent LightOn of any service, and `smart_home_light_on` that of SmartHome."""
    if not isinstance(functions, Mapping):
        functions = {getattr(function, "__name__", repr(function)): function for function in functions}
    goals = [(name, intent) for name, service in schema.service.items() for intent in service.intents]
    chosen = {}
    for name, function in sorted(functions.items(), key=lambda item: len(_plain(item[0]))):
        served = [(x, y) for x, y in goals if _plain(name) in (_plain(y.name), _plain(x + y.name))]
        if not served:
            near = nearest(name.replace("_", ""), [intent.name for _, intent in goals])
            hint = f"did you mean {near}?" if near else "in a file, begin a helper's name with _"
            raise InputError(f"the function {name} is named after no intent of the tracker; {hint}")
        for service, intent in served:
            _check(name, function, intent)
            chosen[service, intent.name] = name, function
    return chosen


def arguments(function: Function, intent: Intent, slots: Mapping[str, str]) -> dict[str, str | None]:
    """A slot that the user left open has the function's own default, or else None."""
    parameters = inspect.signature(function).parameters
    defaults = {name for name, parameter in parameters.items() if parameter.default is not parameter.empty}
    given = {slot: slots[slot] for slot in intent.slots if slots.get(slot, DONTCARE) != DONTCARE}
    return {slot: given.get(slot) for slot in intent.slots if slot in given or slot not in defaults}


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _check(name: str, function: Function, intent: Intent) -> None:
    """A function that returns before it has run would be reported as done."""
    deferred = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if not callable(function) or any(test(function) for test in deferred):
        raise InputError(f"the function {name} should be a plain function, without async or yield")
    try:
        inspect.signature(function).bind(**dict.fromkeys(intent.slots))
    except TypeError as error:
        slots = ", ".join(intent.slots) or "none"
        raise InputError(f"the function {name} should take its intent's slots ({slots}): {error}") from None


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
