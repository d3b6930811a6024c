import math
from collections import Counter
from itertools import permutations

from hypothesis import given
from hypothesis import strategies as st

from jaxdial.text.retrieval import Index, terms_of

WORDS = st.lists(st.sampled_from(["fox", "boat", "door", "hat", "kite", "lamp"]), min_size=1, max_size=8)


def bm25(query, own, passages, k1=1.5, b=0.75):
    """As Lucene has it."""
    counts, mean = Counter(own), sum(map(len, passages)) / len(passages)
    holders = {word: sum(word in x for x in passages) for word in query}
    return sum(
        math.log(1 + (len(passages) - n + 0.5) / (n + 0.5))
        * counts[word]
        / (counts[word] + k1 * (1 - b + b * len(own) / mean))
        for word, n in holders.items()
    )


@given(st.lists(WORDS, min_size=1, max_size=8), WORDS)
def test_hits_are_in_the_order_of_bm25(passages, query):
    hits = Index(map(" ".join, passages)).search(" ".join(query), 3)
    scores = [bm25(query, own, passages) for own in passages]
    best = sorted(filter(None, scores), reverse=True)[:3]
    assert all(math.isclose(scores[hit.number], x, rel_tol=1e-5) for hit, x in zip(hits, best, strict=True))
    for one, other in permutations(hits, 2):
        if set(query) & set(passages[one.number]) > set(query) & set(passages[other.number]):
            assert 1 > one.coverage > other.coverage > 0


@given(st.text())
def test_any_text_finds_itself_if_it_has_terms(text):
    hits = Index([text, "fox"]).search(text, 2)
    assert any(hit.number == 0 and hit.coverage > 0 for hit in hits) == bool(terms_of(text))
