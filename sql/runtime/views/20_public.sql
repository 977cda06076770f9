-- The public views. Their names and columns are a promise.
--
-- jsonb refuses NUL and lone surrogates, so each payload has those replaced by U+FFFD on its way there. That is
-- written out in each view: a function would need a grant of its own from everyone who shares a view.
-- The steps: respell backslashes, so that each one left starts an escape; hide surrogate pairs as \P; replace; unhide.
-- (Finding pairs with a lookbehind would read the text from its start again for every match.)


create or replace view invocations as
select id, owner, session_id, status, attempt,
       replace(regexp_replace(regexp_replace(
           replace(input::text, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as input,
       case when status = 'completed' then shown.result end as output,
       case when status = 'failed' then shown.result end as error,
       metadata, priority, created_at, started_at, finished_at, heartbeat_at, waiting_for, parent_id, retry_of,
       agent, run_at, (select by_operator from _invocations where key = s.key) as by_operator
from _standings s,
lateral (
    select replace(regexp_replace(regexp_replace(
        replace(s.result::text, '\\', '\u005c'),
        '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
        '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
        '\P', '\u'
    )::jsonb
) shown (result);

comment on view invocations is 'One row for each invocation, from its acceptance until it is purged.';
comment on column invocations.id is 'The id that the client chose; unique within its owner.';
comment on column invocations.owner is 'Who called; empty unless the server tells callers apart.';
comment on column invocations.session_id is 'Invocations that share a session run one at a time, in order.';
comment on column invocations.status is 'queued, active, completed, failed or cancelled.';
comment on column invocations.attempt is 'The number of the latest attempt; 0 before the first.';
comment on column invocations.input is 'What the handler is called with.';
comment on column invocations.output is 'What the handler returned; null unless completed.';
comment on column invocations.error is 'The code and message that clients see; null unless failed.';
comment on column invocations.metadata is 'The request''s tags.';
comment on column invocations.priority is 'Higher starts first when slots are scarce.';
comment on column invocations.created_at is 'When it was accepted.';
comment on column invocations.started_at is 'When the first attempt started.';
comment on column invocations.finished_at is 'When it reached its final status.';
comment on column invocations.heartbeat_at is 'The running attempt''s last sign of life; null unless active.';
comment on column invocations.waiting_for is 'The kind, name and until of each wait that lasts; [] if there is none.';
comment on column invocations.parent_id is 'The invocation that spawned it, if any.';
comment on column invocations.retry_of is 'The invocation that it goes on from, if any.';
comment on column invocations.agent is 'The agent that runs it; null for the application''s own handlers.';
comment on column invocations.run_at is 'The time before which it does not start, or its schedule''s tick.';
comment on column invocations.by_operator is 'Whether an operator sent it.';


create or replace view events as
select i.id as invocation_id, i.owner, e.id, e.attempt, e.type,
       replace(regexp_replace(regexp_replace(
           replace(e.data, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as data,
       e.created_at
from _stream e join _invocations i using (key);

comment on view events is 'The event stream of each invocation, as clients get it.';
comment on column events.invocation_id is 'The invocation''s id, which is unique within its owner.';
comment on column events.owner is 'Who called; empty unless the server tells callers apart.';
comment on column events.id is '1, 2, 3... within the invocation, without gaps, across attempts.';
comment on column events.attempt is 'The attempt that it belongs to.';
comment on column events.type is 'The event''s type if that is a printable string, else message.';
comment on column events.data is 'The event itself.';
comment on column events.created_at is 'When it was stored.';


create or replace view attempts as
select i.id as invocation_id, i.owner, a.attempt, a.worker, a.started_at, a.finished_at, a.outcome, a.traceback,
       a.version
from _history a join _invocations i using (key);

comment on view attempts is 'One row for each time that a handler was started.';
comment on column attempts.invocation_id is 'The invocation''s id, which is unique within its owner.';
comment on column attempts.owner is 'Who called; empty unless the server tells callers apart.';
comment on column attempts.attempt is '1, 2, 3... A recovery, a wake and a retry each add one.';
comment on column attempts.worker is 'The process that ran it; see workers.id.';
comment on column attempts.started_at is 'When it was claimed.';
comment on column attempts.finished_at is 'When it ended or was found dead; null while it runs.';
comment on column attempts.outcome is
    'completed, failed, cancelled, crashed, drained or suspended; null while it runs.';
comment on column attempts.traceback is 'The type, text and traceback of the handler''s exception.';
comment on column attempts.version is 'The version setting of the process that ran it.';


create or replace view steps as
select i.id as invocation_id, i.owner, s.name, s.attempt,
       replace(regexp_replace(regexp_replace(
           replace(s.result::text, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as result,
       s.created_at
from _steps s join _invocations i using (key);

comment on view steps is 'The stored result of each finished context.step().';
comment on column steps.invocation_id is 'The invocation''s id, which is unique within its owner.';
comment on column steps.owner is 'Who called; empty unless the server tells callers apart.';
comment on column steps.name is 'Unique within the invocation.';
comment on column steps.attempt is 'The attempt that ran it; 0 if it came with retry_of.';
comment on column steps.result is 'What later attempts get instead of running it.';
comment on column steps.created_at is 'When it was stored.';


create or replace view signals as
select i.id as invocation_id, i.owner, l.id, substr(l.topic, length('signal:') + 1) as name,
       replace(regexp_replace(regexp_replace(
           replace(l.value::text, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as value,
       l.sent_at as created_at, l.by_operator
from _letters l join _invocations i using (key)
where l.topic ^@ 'signal:';

comment on view signals is 'One row for each signal, whether or not its invocation has taken it yet.';
comment on column signals.invocation_id is 'The invocation''s id, which is unique within its owner.';
comment on column signals.owner is 'Who called; empty unless the server tells callers apart.';
comment on column signals.id is 'The sender''s, or a random one.';
comment on column signals.name is 'What context.wait_for() asks for.';
comment on column signals.value is 'What context.wait_for() returns.';
comment on column signals.created_at is 'When it was sent.';
comment on column signals.by_operator is 'Whether an operator sent it to this invocation.';


create or replace view sessions as
select i.session_id, i.owner,
       (array_agg(i.id) filter (where q.state = 'active'))[1] as active_invocation_id,
       count(*) filter (where q.state in ('submitted', 'blocked', 'ready')) as queued,
       min(i.created_at) filter (where q.state in ('submitted', 'blocked', 'ready')) as oldest_queued_at,
       count(*) as invocations,
       max(i.created_at) as last_invoked_at,
       (array_agg(i.id) filter (where q.waiting_for is not null and q.state <> 'delayed'))[1]
           as waiting_invocation_id
from _invocations i left join _queue q using (key)
where i.session_id is not null
group by i.session_id, i.owner;

comment on view sessions is 'One row for each session that has a stored invocation.';
comment on column sessions.session_id is 'As the client sent it; unique within its owner.';
comment on column sessions.owner is 'Who called; empty unless the server tells callers apart.';
comment on column sessions.active_invocation_id is 'The invocation that is running, if any.';
comment on column sessions.queued is 'How many invocations wait their turn.';
comment on column sessions.oldest_queued_at is 'When the longest-waiting one was accepted.';
comment on column sessions.invocations is 'How many are stored, finished ones included.';
comment on column sessions.last_invoked_at is 'When the newest one was accepted.';
comment on column sessions.waiting_invocation_id is 'The invocation that holds it while it waits, if any.';


create or replace view workers as
select id, heartbeat_at > clock_timestamp() - stale_after as alive, draining, active, concurrency,
       started_at, heartbeat_at, application,
       (
           select 'Another application runs this schema''s invocations too: ' || string_agg(distinct stranger, ', ')
           from _strangers where worker = w.id and w.heartbeat_at > clock_timestamp() - w.stale_after
       ) as warning,
       version
from _workers w;

comment on view workers is
    'One row for each server process. One that stops cleanly leaves at once, a dead one after an hour.';
comment on column workers.id is 'Host name, process id and a random part; new at each start.';
comment on column workers.alive is 'Whether its last heartbeat is younger than its stale_after.';
comment on column workers.draining is 'Whether it is shutting down, and so claims nothing.';
comment on column workers.active is 'How many attempts it ran at its last heartbeat.';
comment on column workers.concurrency is 'How many it may run at once; 0 if it only serves HTTP.';
comment on column workers.started_at is 'Its first heartbeat.';
comment on column workers.heartbeat_at is 'Its last heartbeat.';
comment on column workers.application is 'The folder and the name of its invoke handler.';
comment on column workers.warning is 'What is wrong with how it was set up; null if nothing.';
comment on column workers.version is 'Its version setting.';
