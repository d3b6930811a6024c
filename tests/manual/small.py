"""Cuts training and simulation short."""

from jaxdial import api
from jaxdial.engine.config import override

_train, _simulate = api._train, api.simulate


def train(settings, *arguments, **keywords):
    short = {"train.steps": 2, "train.batch_size": 2, "train.eval_every": None, "mesh.data": 1}
    if settings.get("task") == "politeness":
        short = {"mesh.data": 1}
    return _train(override(settings, short), *arguments, **keywords)


def simulate(run, dialogues=1000, *arguments, **keywords):
    return _simulate(run, min(dialogues, 2), *arguments, **keywords)


SHORTER = {"_train": train, "simulate": simulate}
