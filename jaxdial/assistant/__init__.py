"""Trained runs and the user's own documents, composed into one conversation."""

from jaxdial.assistant.conversation import Assistant
from jaxdial.assistant.thresholds import Thresholds
from jaxdial.assistant.turns import Call, Exchange, Fact, Goal, Passage, Reply, State, Suggestion

__all__ = [
    "Assistant",
    "Call",
    "Exchange",
    "Fact",
    "Goal",
    "Passage",
    "Reply",
    "State",
    "Suggestion",
    "Thresholds",
]
