"""Knowledge selection: the spans of a document that ground the agent's next reply."""

from jaxdial.tasks.selection.attentive import AttentiveSelection
from jaxdial.tasks.selection.shared import SharedSelection
from jaxdial.tasks.selection.task import Selection
from jaxdial.tasks.selection.tokens import TokenSelection

Selection.kinds = {"shared": SharedSelection, "attentive": AttentiveSelection, "tokens": TokenSelection}
TASK = Selection
