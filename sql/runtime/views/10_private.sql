-- What the functions, the commands and the public views read.


-- Where each invocation stands, from whichever of _queue and _results describes it.
create or replace view _standings as
select i.key, i.id, i.owner, i.session_id, i.input, i.metadata, i.priority, i.created_at,
       coalesce(r.status, case when q.state = 'active' then 'active' else 'queued' end) as status,
       coalesce(r.attempt, q.attempt) as attempt,
       coalesce(r.started_at, q.started_at) as started_at,
       coalesce(r.event_id, q.last_event_id) as last_event_id,
       case when q.state = 'active' then greatest(
           q.heartbeat_at, (select heartbeat_at from _workers where id = q.worker and format >= 2)
       ) end as heartbeat_at,
       r.finished_at, r.http_status, r.result, i.parent_id, i.retry_of, coalesce(q.waiting_for, '[]') as waiting_for,
       i.agent, i.run_at
from _invocations i
left join _queue q using (key)
left join _results r using (key);


-- A final event is its status's opening, then the result if there is one, then a closing brace.
create or replace view _final_events (status, opening) as
values ('completed', '{"type": "run.completed", "output": '),
       ('failed', '{"type": "run.failed", "error": '),
       ('cancelled', '{"type": "run.cancelled"');


-- Every event, the final one included.
create or replace view _stream as
select key, id, attempt, type, data::text, bytes, created_at from _events
union all
select key, event_id, attempt, 'run.' || status,
       (select opening from _final_events f where f.status = r.status) || coalesce(result::text, '') || '}',
       0, finished_at
from _results r;


-- Every attempt, the running one included.
create or replace view _history as
select key, attempt, worker, started_at, finished_at, outcome, traceback, version from _attempts
union all
select key, attempt, worker, attempt_started_at, null, null, null, version from _queue where state::text = 'active';


-- For each worker that runs attempts, the other applications whose live workers would run its invocations too.
create or replace view _strangers as
select own.id as worker, other.application as stranger
from _workers own join _workers other on other.application <> own.application
where own.concurrency > 0 and other.concurrency > 0 and other.heartbeat_at > clock_timestamp() - other.stale_after;


-- The agents in live workers' code, as the newest worker has each. Format 1 has only the application's own handlers.
create or replace view _live_agents as
select distinct on (agent) agent, is_public, max_active, max_active_per_owner,
       count(*) filter (where runs and not draining) over (partition by agent) as workers
from _workers, unnest(coalesce(duties, array[('', concurrency > 0, null, true, null, null)::_duty]))
where heartbeat_at > clock_timestamp() - stale_after
order by agent, started_at desc;
