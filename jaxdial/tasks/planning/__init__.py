"""Planning: the goal type and the topic of a recommender's next reply."""

from jaxdial.tasks.planning.classifier import Classifying
from jaxdial.tasks.planning.generators import BartWriting, GPT2Writing
from jaxdial.tasks.planning.ranker import Ranking
from jaxdial.tasks.planning.task import Planning

Planning.kinds = {"ranker": Ranking, "bert": Classifying, "gpt2": GPT2Writing, "bart": BartWriting}
TASK = Planning
