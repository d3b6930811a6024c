"""Extractive question answering: the span of a text that answers a question, or none."""

from jaxdial.tasks.reading.recurrent import RecurrentReading
from jaxdial.tasks.reading.recurrent_models import READERS
from jaxdial.tasks.reading.task import Reading
from jaxdial.tasks.reading.transformer import TransformerReading

Reading.kinds = {"transformer": TransformerReading} | dict.fromkeys(READERS, RecurrentReading)
TASK = Reading
