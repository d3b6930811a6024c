"""Questions that a knowledge base covers: a name in it, a wording that asks for a relation, and a fact."""

from typing import cast

from jaxdial.assistant.thresholds import Thresholds
from jaxdial.assistant.turns import Claim, Exchange, Fact, Reply, margin
from jaxdial.engine.model import Model
from jaxdial.engine.task import Result
from jaxdial.tasks.facts import Facts
from jaxdial.text.familiarity import familiarity, fingerprint, grams_of
from jaxdial.text.retrieval import terms_of

_LEAST_WEIGHT = 0.5  # Of the key that was read, against all others and the null key.


class Knowledge:
    def __init__(self, model: Model, thresholds: Thresholds) -> None:
        self._model, self._task, self._least = model, cast(Facts, model.task), thresholds

    def claim(self, text: str) -> Claim | None:
        store = self._task.store
        names = self._task.maker.names.find(text, self._task.config.inputs.mentions)
        if not names:
            return None
        result = self._model(question=text)
        read, answer = [x for x in result["facts"] if x["score"] >= _LEAST_WEIGHT], result["answers"][0]
        # Without a fact that links the answer to a name in the question, the answer is a guess.
        links = (
            (name, fact, own, other)
            for name in names
            for fact in read
            for own, other in (("subject", "object"), ("object", "subject"))
            if store.numbers[fact[own]] in name.entities and fact[other] == answer["entity"]
        )
        if not (link := next(links, None)):
            return None
        name, best, own, other = link
        facts = [self._named(x) for x in read if (x[own], x["relation"]) == (best[own], best["relation"])]
        said = ", ".join(dict.fromkeys(getattr(fact, other) for fact in facts))
        reply = Reply(text=said, component="facts", evidence=tuple(facts))
        familiar = self._familiarity(text, name[:2], best["relation"])
        return Claim(margin(familiar, self._least.question), lambda: Exchange(user=text, reply=reply))

    def _familiarity(self, text: str, name: tuple[int, int], relation: str) -> float:
        """A relation may be newer than the training, so a question may also just use its name."""
        worded = familiarity(grams_of(text, [name]), lambda gram: fingerprint(gram) in self._task.wording)
        own = {term for word in terms_of(relation) for term in word}
        around = [word[0] for word in terms_of(f"{text[: name[0]]} {text[name[1] :]}")]
        return max(worded, familiarity(around, own.__contains__))

    def _named(self, fact: Result) -> Fact:
        return Fact.model_validate(fact | {x: self._task.store.name(fact[x]) for x in ("subject", "object")})
