"""State tracking: the user's goal, the slot values and the next system act."""

from jaxdial.tasks.tracking.task import Tracking

TASK = Tracking
