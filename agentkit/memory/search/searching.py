"""One search, from the query to the ranked memories, and the upkeep of their vectors."""

from collections.abc import Sequence

from agentkit.memory.access import Access
from agentkit.memory.search import ranking
from agentkit.memory.search.spelling import for_postgres
from agentkit.memory.search.terms import Term, terms_of
from agentkit.memory.search.vectors import MOST_TEXTS, Embed, Vector, embedded
from agentkit.store.memory import Candidates, Change, Clues, StoredMemory
from agentkit.store.threads import in_own_thread

_MOST_PIECES = 192  # enough for all that are ASCII, of which a term has at most three


class Search:
    def __init__(self, access: Access, owner: str, embed: Embed | None) -> None:
        self._access = access
        self._owner = owner
        self._embed = embed

    async def run(self, actor: str, query: str, limit: int | None) -> list[StoredMemory]:
        """It embeds the memories that it finds without a vector of today's model."""
        if not query.strip() or limit == 0:
            return []
        terms = terms_of(query)
        vector = (await embedded(self._embed, [query]))[0] if self._embed else None
        clues = Clues(
            terms=[term.word for term in terms],
            pieces=sorted({piece for term in terms for piece in term.pieces}, key=_ascii_first)[:_MOST_PIECES],
            sketch=vector.sketch if vector else None,
            model=vector.model if vector else None,
        )
        found = await self._access.read_memory(
            lambda memory: memory.read_candidates(self._owner, actor, for_postgres(query), limit, clues)
        )
        fresh = await self.embed(found.unembedded)
        return (await in_own_thread(_ranked, terms, vector, found, fresh))[:limit]

    async def embed(self, memories: Sequence[StoredMemory]) -> dict[str, Vector]:
        """Makes and stores their vectors, a batch at a time, so that a failure does not undo the batches before it."""
        if self._embed is None:
            return {}
        made: dict[str, Vector] = {}
        for start in range(0, len(memories), MOST_TEXTS):
            batch = memories[start : start + MOST_TEXTS]
            vectors = await embedded(self._embed, [memory.content for memory in batch])
            rows = list(map(_row, batch, vectors))
            await self._access.change_memory(Change("embed_memories", owner=self._owner, vectors=rows))
            made |= {memory.id: vector for memory, vector in zip(batch, vectors, strict=True)}
        return made


def _ascii_first(piece: str) -> tuple[bool, int, str]:
    return not piece.isascii(), -len(piece), piece


def _row(memory: StoredMemory, vector: Vector) -> dict[str, object]:
    fields = {"model": vector.model, "sketch": vector.sketch, "vector": vector.packed}
    return {"id": memory.id, "as_of": memory.updated_at, **fields}


def _ranked(terms: list[Term], query: Vector | None, found: Candidates, fresh: dict[str, Vector]) -> list[StoredMemory]:
    packed = {each.id: each.vector for each in found.near} | {id: each.packed for id, each in fresh.items()}
    similarities = {id: query.similarity(each) for id, each in packed.items()} if query else {}
    scores = ranking.by_words(terms, found.worded), ranking.by_meaning(similarities)
    return ranking.best_first([*found.worded, *found.near, *found.unembedded], *scores)
