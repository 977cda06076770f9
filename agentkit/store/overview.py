"""What the console reads of agents and schedules. However long the queue is, no query reads more than a part of it."""

from dataclasses import dataclass

import msgspec

from agentkit.store.queries import PlainQueries

COUNTED = 10_000
SCHEDULES_A_PAGE = 100

# Each part of `sample` is one walk along an index, which stops after $1 rows. `is_cut` says that one may have missed
# some of this agent's rows. Active rows need no limit, since the workers' memory bounds them.
_LOADS = """
    with recursive {parts},
    active as (
        select agent, count(*) as active from {{schema}}._queue
        where state = 'active' and waiting_for is null {of_owner} group by agent
    ),
    queued as (select agent, count(*) as queued from sample group by agent),
    cut as (select min(agent) as agent, bool_or(is_shared) as is_shared from sample group by part having count(*) >= $1)
    select coalesce(json_object_agg(agent, json_build_object(
               'active', coalesce(active, 0), 'queued', coalesce(queued, 0),
               'is_cut', agent in (select agent from cut where not is_shared)
           )), '{{{{}}}}') as loads,
           exists (select from cut where is_shared) as is_cut
    from active full join queued using (agent)
"""

_OWN_LOADS = _LOADS.format(
    of_owner="and owner || '' = $2",
    parts="""
    sample as (
        select agent, 0 as part, true as is_shared from {schema}._queue
        where state in ('submitted', 'blocked', 'ready') and not agent ^@ 'agentkit.' and owner = $2 limit $1
    )""",
)

# Ready rows are counted for each agent apart, so that one agent's flood does not hide another's backlog.
# The test of `agent || ''` only drops a null. It also keeps the estimated cost below that of compiling the plan.
_ALL_LOADS = _LOADS.format(
    of_owner="",
    parts="""
    named (agent) as (
        (select agent from {schema}._queue where state = 'ready' and owner is not null order by agent limit 1)
        union all
        select (select agent from {schema}._queue where state = 'ready' and owner is not null and agent > named.agent
                order by agent limit 1)
        from named where agent is not null
    ),
    sample (agent, part, is_shared) as (
        select agent, 'ready ' || agent, false from (select agent from named where agent || '' = agent limit 200) named,
        lateral (
            select from {schema}._queue where state = 'ready' and owner is not null and agent = named.agent
            order by priority desc, owner, position limit $1
        ) ready
        union all
        (select agent, 'blocked', true from {schema}._queue where state = 'blocked' and session_id is not null limit $1)
        union all
        (select agent, 'submitted', true from {schema}._queue where state = 'submitted' order by position limit $1)
    )""",
)

# Each choice has a walk of its own, so that one owner's page does not read through everybody's schedules.
_SCHEDULES = """
    with rest as not materialized (
        select owner, name, cron, timezone, agent, next_at, digest, last_key from {schema}._schedules
        where dropped_at is null and (owner, name) >= ($5, $6)
    ),
    chosen as (
        (select * from rest where $1 order by owner, name limit $7)
        union
        (select * from rest where $2 and owner = $3 order by name limit $7)
        union
        (select * from rest where $4 and owner = '' and digest is not null order by name limit $7)
    )
    select array(
        select json_build_object(
            'owner', owner, 'name', name, 'cron', cron, 'timezone', timezone, 'agent', agent, 'next_at', next_at,
            'in_code', digest is not null,
            'last', (select json_build_object('id', id, 'at', coalesce(run_at, created_at), 'status', (
                         select status from {schema}._standings where key = last_key limit 1
                     )) from {schema}._invocations where key = last_key)
        )
        from chosen
        order by owner, name limit $7
    ) as schedules
"""


@dataclass(frozen=True, slots=True)
class Load:
    active: int = 0
    queued: int = 0
    is_cut: bool = False  # whether more may be queued than were counted


@dataclass(frozen=True, slots=True)
class Loads:
    loads: dict[str, Load]  # by agent
    is_cut: bool  # whether that may be so for any agent


@dataclass(frozen=True, slots=True)
class LastTick:
    id: str
    at: str
    status: str


@dataclass(frozen=True, slots=True)
class ScheduleRow:
    owner: str
    name: str
    cron: str
    timezone: str
    agent: str | None
    next_at: str | None
    in_code: bool
    last: LastTick | None


@dataclass(frozen=True, slots=True)
class ScheduleChoice:
    """Everybody's schedules, or else those of an owner, those in code, or both."""

    everybody: bool
    owner: str | None
    in_code: bool


@dataclass(frozen=True, slots=True)
class _Schedules:
    schedules: list[ScheduleRow]


class OverviewQueries(PlainQueries):
    async def loads(self, owner: str | None) -> Loads:
        """One owner's, or with None everybody's."""
        row = await (self._row(_ALL_LOADS, COUNTED) if owner is None else self._row(_OWN_LOADS, COUNTED, owner))
        return msgspec.json.decode(row, type=Loads)

    async def schedules(self, choice: ScheduleChoice, from_owner: str, from_name: str) -> list[ScheduleRow]:
        """A page, and the first of the next one."""
        whose = choice.everybody, choice.owner is not None, choice.owner or "", choice.in_code
        row = await self._row(_SCHEDULES, *whose, from_owner, from_name, SCHEDULES_A_PAGE + 1)
        return msgspec.json.decode(row, type=_Schedules).schedules
