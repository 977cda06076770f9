-- Finished invocations as the engine leaves them, made in bulk: one every 2 s, half of them in sessions of ten turns,
-- each with a random id, one attempt, a result and three stored events. The statements run side by side.

insert into _invocations (key, id, created_at, priority, owner, session_id, metadata, input)
select key, gen_random_uuid(), now() - (%(count)s - key) * interval '2 s', 0, '',
       case when mod(key, 2) = 0 then md5((key / 20)::text) end, '{}', ('{"echo": "' || md5(key::text) || '"}')::json
from generate_series(1, %(count)s::bigint) key;

insert into _sessions (owner, session_id, created_at, used_at)
select '', md5(n::text), at, at
from generate_series(0, %(count)s::bigint / 20) n, lateral (select now() - (%(count)s - 20 * n) * interval '2 s') used (at);

insert into _events (key, id, created_at, attempt, bytes, type, data)
select key, id, now() - (%(count)s - key) * interval '2 s', 1, octet_length(data), type, data::json
from generate_series(1, %(count)s::bigint) key, (values
    (1, 'run.started', started_event(1, 0, null)),
    (2, 'delta', '{"type": "delta", "index": 0, "content": "token ", "at": 1700000000.123456}'),
    (3, 'delta', '{"type": "delta", "index": 1, "content": "token ", "at": 1700000000.234567}')
) event (id, type, data)
order by key, id;

insert into _attempts (key, started_at, finished_at, attempt, worker, outcome)
select key, at, at + interval '1 s', 1, 'replica-' || key / 50000, 'completed'
from generate_series(1, %(count)s::bigint) key, lateral (select now() - (%(count)s - key) * interval '2 s') start (at);

insert into _results (key, event_id, started_at, finished_at, attempt, http_status, status, result)
select key, 4, at, at + interval '1 s', 1, 200, 'completed', ('{"echo": "' || md5(key::text) || '"}')::json
from generate_series(1, %(count)s::bigint) key, lateral (select now() - (%(count)s - key) * interval '2 s') start (at);

update _agent set uncatalogued_below = null;

select setval('_serial', %(count)s);
