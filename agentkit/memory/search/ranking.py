"""Orders the memories that Postgres has picked for a search."""

import math
from collections.abc import Sequence
from operator import mul

from agentkit.memory.search.terms import Term, Text
from agentkit.store.memory import StoredMemory, WordedMemory

_BARELY = 1e-9


def by_words(terms: Sequence[Term], memories: Sequence[WordedMemory]) -> dict[str, float]:
    """From 0 to 1, by the share of the query that each memory has. A word counts for more if few memories have it.

    The share is cubed, so that a question's incidental words do not outweigh its meaning.
    """
    strengths = {}
    for memory in memories:
        text = Text(memory.content)
        found = tuple(1 if index in memory.terms else term.strength_in(text) for index, term in enumerate(terms))
        if any(found) or memory.rank is not None:
            strengths[memory.id] = found
    counts = [sum(map(bool, column)) for column in zip(*strengths.values(), strict=True)]
    weights = [math.log(1 + (len(strengths) + 1) / (count + 0.5)) for count in counts]
    total = sum(weights) or 1
    return {id: max(_BARELY, (sum(map(mul, found, weights)) / total) ** 3) for id, found in strengths.items()}


def by_meaning(similarities: dict[str, float]) -> dict[str, float]:
    """From nearly 0 for the farthest to nearly 1 for the nearest, since each model has a range of its own.

    A memory that has all the query's words thus comes before one that is only near it.
    """
    near = {id: similarity for id, similarity in similarities.items() if similarity > 0.001}
    lowest, highest = min(near.values(), default=0), max(near.values(), default=0)
    return {
        id: 0.99 * (similarity - lowest + _BARELY) / (highest - lowest + _BARELY) for id, similarity in near.items()
    }


def best_first(memories: Sequence[StoredMemory], *scores: dict[str, float]) -> list[StoredMemory]:
    """Those that have a score, each once. Postgres's own rank settles ties, and then the latest change."""
    ranks = {each.id: each.rank or 0 for each in memories if isinstance(each, WordedMemory)}
    totals = {each.id: sum(score.get(each.id, 0) for score in scores) for each in memories}
    found = {each.id: each for each in memories if totals[each.id]}.values()
    return sorted(found, key=lambda each: (totals[each.id], ranks.get(each.id, 0), each.updated_at), reverse=True)
