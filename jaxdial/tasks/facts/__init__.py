"""Facts as Experts: questions answered from a knowledge base that users can edit."""

from jaxdial.tasks.facts.task import Facts

TASK = Facts
