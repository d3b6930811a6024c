"""Matching texts by their character 4-grams, which needs no vocabulary and works in any script."""

import unicodedata
from collections.abc import Sequence

import numpy as np
import scipy.sparse

_GRAM = 4


class GramIndex:
    """TF-IDF vectors of some passages. The weights come from these passages alone."""

    def __init__(self, passages: Sequence[str]) -> None:
        owners, grams = _grams(passages)
        self._known, columns = np.unique(grams, return_inverse=True)
        present = _presence(owners, columns, (len(passages), len(self._known)))
        self._weights = np.log((1 + len(passages)) / (1 + present.sum(axis=0))) + 1
        self._vectors = self._unit(present).T.tocsr()

    def cosines(self, queries: Sequence[str]) -> np.ndarray:
        """[queries, passages]. A query's n-grams that no passage has are left out."""
        owners, grams = _grams(queries)
        columns = np.searchsorted(self._known, grams)
        known = np.append(self._known, np.uint64(0))[columns] == grams
        known &= columns < len(self._known)
        present = _presence(owners[known], columns[known], (len(queries), len(self._known)))
        return (self._unit(present) @ self._vectors).toarray()

    def _unit(self, present: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        lengths = np.sqrt(present @ self._weights**2)
        present.data = self._weights[present.indices] / np.repeat(lengths, np.diff(present.indptr))
        return present


def _grams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each n-gram's text and hash. Hangul is taken apart, since four syllables would seldom match."""
    plain = [f" {' '.join(unicodedata.normalize('NFKD', text).lower().split())} " for text in texts]
    codes = np.frombuffer("".join(plain).encode("utf-32-le"), np.uint32).astype(np.uint64)
    owners = np.repeat(np.arange(len(texts)), [len(text) for text in plain])
    count = max(0, len(codes) - _GRAM + 1)
    hashes = np.zeros(count, np.uint64)
    for place in range(_GRAM):
        hashes = hashes * np.uint64(0x100000001B3) + codes[place : place + count]
    whole = owners[:count] == owners[_GRAM - 1 :]
    return owners[:count][whole], hashes[whole]


def _presence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape).sign()
