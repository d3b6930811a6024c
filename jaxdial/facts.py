"""Changing the facts of a trained run: `jaxdial.facts.add(run, "new-facts.tsv")`."""

from jaxdial.tasks.facts.editing import add_facts as add
from jaxdial.tasks.facts.editing import list_facts as list
from jaxdial.tasks.facts.editing import remove_facts as remove

__all__ = ["add", "list", "remove"]
