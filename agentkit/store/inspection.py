"""What the console reads of one invocation beyond the HTTP API. Each reply is bounded."""

from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

import msgspec

from agentkit.store.agents import ON_FINISH
from agentkit.store.calling import array
from agentkit.store.queries import PlainQueries

STEPS_A_PAGE = 50
TIMES_A_PAGE = 500

# A crashed attempt's finished_at is when its silence was noticed. Its last sign of life is the latest thing that it
# stored, or its worker's last heartbeat, which is kept for an hour. A running attempt is silent after two missed beats.
# The webhook of a child or of an operator's request is not the owner's own, so it takes $2 to see it.
_SUMMARY = """
    select now() as now, timeout, priority, run_at,
           case when $2 or (parent_id is null and not by_operator) then webhook end as webhook,
           (select count(*) from {schema}._invocations where parent_id = i.id and owner = i.owner) as children,
           (select max(id) from {schema}._events where key = $1) as last_event_id,
           case when $2 then (select count(*) from {schema}._steps where key = $1) end as steps,
           array(
               select json_build_object('attempt', a.attempt, 'since', greatest(
                   a.started_at,
                   case when w.heartbeat_at < coalesce(a.finished_at, now()) then w.heartbeat_at end,
                   (select max(created_at) from {schema}._steps where key = $1 and attempt = a.attempt),
                   (select created_at from {schema}._events where key = $1 and attempt = a.attempt
                    order by id desc limit 1)
               ))
               from {schema}._history a left join {schema}._workers w on w.id = a.worker
               where a.key = $1 and (
                   a.outcome = 'crashed'
                   or a.outcome is null and w.heartbeat_at < now() - least(3 * w.heartbeat_interval, w.stale_after)
               )
               order by a.attempt desc limit 50
           ) as silences
    from {schema}._invocations i where key = $1
"""

_TIMES = """
    select array(
        select created_at from {schema}._stream where key = $1 and id > $2 and id <= $2::bigint + $3::bigint order by id
    ) as times
"""

# Only a small result has a preview, since reading the start of a large one would unpack all of it.
_STEPS = """
    select array(
        select json_build_object(
            'name', name, 'attempt', attempt, 'created_at', created_at,
            'preview', case when {schema}.is_small(result) then left(result::text, 200) end
        )
        from (select * from {schema}._steps where key = $1 order by created_at, name offset $2 limit $3) page
        order by created_at, name
    ) as steps
"""

_TRACEBACKS = """
    select array(
        select json_build_object('attempt', attempt, 'traceback', traceback)
        from {schema}._attempts where key = $1 and traceback is not null order by attempt desc limit 10
    ) as tracebacks
"""

_CHILDREN = """
    select array(
        select json_build_object('key', key, 'id', id, 'events', coalesce(
            (select event_id from {schema}._results where key = child.key),
            (select last_event_id from {schema}._queue where key = child.key)
        ))
        from (
            select key, id from {schema}._invocations where parent_id = any($1::uuid[]) and owner = $2 limit $3
        ) child
    ) as children
"""

# It counts the events that the view `usage` does. Asked through that view, the planner may read all of the table's
# usage events again for each key, so the offset holds it to one invocation's.
_USAGE = r"""
    with totals as (
        select member = $1::bigint as is_own, left(call ->> 'model', 200) as model, count(*) as calls,
               sum((call -> 'input_tokens')::bigint) as input_tokens,
               sum((call -> 'cached_tokens')::bigint) as cached_tokens,
               sum((call -> 'output_tokens')::bigint) as output_tokens,
               sum((call -> 'reasoning_tokens')::bigint) as reasoning_tokens
        from unnest($1::bigint || $2::bigint[]) member,
        lateral (
            select case when type = 'usage' and data::text !~* E'\\\\u(0000|d[89a-f])' then data::jsonb end
            from {schema}._events where key = member offset 0
        ) parsed (call)
        where call @? 'strict $ ? (
            @.model.type() == "string" && @.input_tokens.abs() < 1e18 && @.output_tokens.abs() < 1e18
            && @.cached_tokens.abs() < 1e18 && @.reasoning_tokens.abs() < 1e18
        )'
        group by 1, 2
    )
    select array(select to_json(totals) from totals order by is_own desc, calls desc, model limit 100) as usage,
           $3 or (select count(*) > 100 from totals) as is_partial
"""

_OWNERS = """
    select array(
        select owner from {schema}._invocations where id = $1 and agent is distinct from $2 order by owner limit 50
    ) as owners
"""


@dataclass(slots=True)
class Descendant:
    key: int
    id: UUID
    events: int


_DESCENDANTS = msgspec.json.Decoder(dict[str, list[Descendant]])


class InspectionQueries(PlainQueries):
    """A `key` must be one that was found for the caller's owner."""

    async def summary(self, key: int, with_secrets: bool) -> msgspec.Raw:
        return await self._row(_SUMMARY, key, with_secrets)

    async def event_times(self, key: int, after: int) -> msgspec.Raw:
        return await self._row(_TIMES, key, after, TIMES_A_PAGE)

    async def steps(self, key: int, skipped: int) -> msgspec.Raw:
        return await self._row(_STEPS, key, skipped, STEPS_A_PAGE)

    async def tracebacks(self, key: int) -> msgspec.Raw:
        return await self._row(_TRACEBACKS, key)

    async def children(self, parents: Iterable[UUID], owner: str, limit: int) -> list[Descendant]:
        return _DESCENDANTS.decode(await self._row(_CHILDREN, array(parents), owner, limit))["children"]

    async def usage(self, key: int, descendants: Iterable[int], is_partial: bool) -> msgspec.Raw:
        return await self._row(_USAGE, key, array(descendants), is_partial)

    async def owners(self, id: UUID) -> msgspec.Raw:
        """Everybody who has an invocation with this id."""
        return await self._row(_OWNERS, id, ON_FINISH)
