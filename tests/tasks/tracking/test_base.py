import math
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from jaxdial.tasks.tracking.base import BaseSystems
from jaxdial.tasks.tracking.config import Model
from jaxdial.tasks.tracking.data import Dialogue, Turn
from jaxdial.tasks.tracking.labels import Labels
from jaxdial.text.syllables import words_of


@pytest.fixture(scope="module")
def labels(dialogues):
    return Labels.collect(dialogues[0].schema, dialogues, Model())


def test_a_training_dialogue_gets_what_systems_fitted_without_it_say(dialogues, labels):
    lone = next(x for x in dialogues if any("time" in y.turn.frames[0].state for y in x.exchanges()))
    few, differs = [lone, *[x for x in dialogues if "BookTable" not in repr(x)][:5]], 0
    fitted = BaseSystems.fit(labels, few)
    for dialogue in few:
        others = BaseSystems.fit(labels, [x for x in few if x is not dialogue])
        assert fitted.tag(dialogue, without=dialogue) == others.tag(dialogue)
        for ours, expected in zip(fitted.goals(dialogue, dialogue), others.goals(dialogue), strict=True):
            np.testing.assert_allclose(ours, expected, atol=1e-6)
        differs += fitted.tag(dialogue) != fitted.tag(dialogue, without=dialogue)
    assert differs


def test_the_three_systems_on_a_new_utterance(dialogues, labels, tmp_path):
    BaseSystems.fit(labels, dialogues).save(tmp_path)
    base = BaseSystems.restore(labels, tmp_path)
    time = next(
        x.turn.frames[0].state["time"][0]
        for d in dialogues
        for x in d.exchanges()
        if "time" in x.turn.frames[0].state
    )
    text = f"a table {time.upper()}"
    dialogue = Dialogue((Turn("user", text),))
    assert base.tag(dialogue) == [[(2, len(words_of(text)), labels.slot_number["Cafe", "time"])]]
    (rule,), (odds,) = base.goals(dialogue)
    assert labels.goals[rule] == ("Cafe", "BookTable")

    def grams(text):
        return {*words_of(text), *pairwise(words_of(text))}

    turns = [x.turn for dialogue in dialogues for x in dialogue.exchanges()]
    known, scores = set().union(*(grams(turn.text) for turn in turns)), []
    for _, intent in labels.goals[1:]:
        own = [turn.text for turn in turns if turn.frames[0].intent == intent]
        counts = Counter(gram for text in own for gram in grams(text))
        likelihoods = [(counts[gram] + 0.1) / (counts.total() + 0.1 * 2**16) for gram in grams(text) & known]
        scores.append((len(own) + 0.1) * math.prod(likelihoods))
    np.testing.assert_allclose(odds[1:], np.array(scores) / sum(scores), rtol=1e-3, atol=1e-12)
