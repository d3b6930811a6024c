"""Extractive question answering: the span of a text that answers a question, or none."""

from jaxdial.tasks.reading.task import Reading

TASK = Reading
