-- The public views of agents and schedules. What 20_public.sql says holds for these too.


create or replace view agents as
select nullif(agent, '') as name, is_public as public, max_active, max_active_per_owner,
       coalesce(workers, 0) as workers, coalesce(active, 0) as active, coalesce(queued, 0) as queued,
       coalesce(waiting, 0) as waiting,
       case when coalesce(workers, 0) = 0 then 'No live worker runs this agent.' end as warning
from _live_agents
full join (
    select agent, count(*) filter (where state = 'active' and waiting_for is null) as active,
           count(*) filter (where state in ('submitted', 'blocked', 'ready')) as queued, count(waiting_for) as waiting
    from _queue group by agent
) unfinished using (agent);

comment on view agents is 'One row for each agent that a live worker knows, or that has unfinished invocations.';
comment on column agents.name is 'Null for the application''s own handlers.';
comment on column agents.public is 'Whether HTTP requests may name it; null if no live worker knows it.';
comment on column agents.max_active is 'Its cap, as the newest worker has it; null for none.';
comment on column agents.max_active_per_owner is 'Its cap for each owner; null for none.';
comment on column agents.workers is 'How many live workers run it.';
comment on column agents.active is 'How many attempts count towards its cap.';
comment on column agents.queued is 'How many invocations wait to start.';
comment on column agents.waiting is 'How many are in a wait, or wait for their run_at.';
comment on column agents.warning is 'Why its invocations cannot start; null if they can.';


create or replace view schedules as
select name, owner, cron, timezone, agent, session_id,
       replace(regexp_replace(regexp_replace(
           replace(input::text, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as input,
       digest is not null as in_code, next_at,
       (select id from _invocations where key = last_key) as last_invocation_id, created_at
from _schedules
where dropped_at is null;

comment on view schedules is 'One row for each schedule, whether it is in code or an owner''s own.';
comment on column schedules.name is 'Unique within its owner. Its invocations have it as the tag schedule.';
comment on column schedules.owner is 'Whose invocations it starts; empty for one in code.';
comment on column schedules.cron is 'When it ticks.';
comment on column schedules.timezone is 'The zone in which cron is read.';
comment on column schedules.agent is 'The agent that it starts; null for the application''s own handlers.';
comment on column schedules.session_id is 'The session of its invocations, if any.';
comment on column schedules.input is 'The input of its invocations.';
comment on column schedules.in_code is 'Whether app.schedule() made it.';
comment on column schedules.next_at is 'Its next tick. One in the past has yet to be caught up.';
comment on column schedules.last_invocation_id is 'The invocation that it started last, until that is purged.';
comment on column schedules.created_at is 'When it was first stored.';
