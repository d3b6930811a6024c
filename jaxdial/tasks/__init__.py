"""The tasks. Each is a package here that names its class `TASK`, imported when a config asks for it."""

import importlib
import pkgutil
from typing import Any

from jaxdial.engine.config import Config, Settings
from jaxdial.engine.task import Task
from jaxdial.errors import InputError
from jaxdial.records import validate


def configure(settings: Settings, place: str) -> tuple[type[Task[Any, Any, Any]], Config]:
    """The task that `settings` names, and its checked config."""
    names = sorted(module.name for module in pkgutil.iter_modules(__path__) if module.ispkg)
    if settings.get("task") not in names:
        raise InputError(f"{place}: task should be one of {', '.join(names)} (got {settings.get('task')!r})")
    task = importlib.import_module(f"{__name__}.{settings['task']}").TASK
    return task, validate(task.config_type, settings, place)
