-- One owner's sessions as the engine leaves them, made in bulk. Each has a finished turn and a transcript of its two
-- messages. Two more are long: "transcript" has that many messages, and "turns" has them only in its invocations.

create temporary table turn as
select nextval('_serial') as key, session_id, now() - (%(sessions)s - n) * interval '1 s' as at,
       json_build_object('id', md5(n::text), 'role', 'assistant', 'content', repeat(md5(n::text), 4)) as reply
from (
    select md5(n::text), n from generate_series(1, %(sessions)s::int) n
    union all
    select 'turns', 0 from generate_series(1, %(messages)s::int / 2)
) each_turn (session_id, n);

insert into _invocations (key, id, created_at, priority, owner, session_id, metadata, input)
select key, gen_random_uuid(), at, 0, %(owner)s, session_id, '{}', to_json('About ' || session_id) from turn;

insert into _events (key, id, created_at, attempt, bytes, type, data)
select key, 1, at, 1, 37, 'run.started', started_event(1, 0, null)::json from turn
union all
select key, 2, at, 1, 250, 'message', json_build_object('type', 'message', 'message', reply) from turn;

insert into _attempts (key, started_at, finished_at, attempt, worker, outcome)
select key, at, at, 1, 'replica', 'completed' from turn;

insert into _results (key, event_id, started_at, finished_at, attempt, http_status, status, result)
select key, 3, at, at, 1, 200, 'completed', ('{"output": [' || reply || '], "status": "completed"}')::json from turn;

insert into _sessions (owner, session_id, created_at, used_at)
select %(owner)s, session_id, min(at), max(at) from turn group by session_id;

insert into agentkit_memory._sessions (owner, session_id, used_at)
select owner, replace(session_id, 'turns', 'transcript'), used_at + interval '1 ms' from _sessions
where owner = %(owner)s order by used_at;

insert into agentkit_memory._items (session, item)
select key, json_build_object('role', case mod(n, 2) when 1 then 'user' else 'assistant' end, 'content', md5(n::text))
from agentkit_memory._sessions,
     generate_series(1, case session_id when 'transcript' then %(messages)s::int else 2 end) n
where owner = %(owner)s;

update _agent set uncatalogued_below = null;
