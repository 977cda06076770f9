-- The tables as they are today. The revisions in migrations/ make them, and a test compares the two.
--
-- One hot table, _queue, has a row for each unfinished invocation and takes every update.
-- Payloads and history go to cold tables, whose rows are inserted once and deleted only by purge.
-- There are no foreign keys: only the engine's functions write here, and a key is never reused.
-- Payloads are json, which keeps NUL and key order; jsonb keeps neither.

create table _agent (
    name text,
    format int not null,         -- of this schema
    oldest_format int not null,  -- that a server may be written for and still use this schema
    -- For submit(): the settings of the server that started last.
    max_payload_bytes int not null default 16777216,
    timeout float8,
    checksum text,               -- of the revisions and the SQL that were applied last
    has_on_finish boolean not null default false,  -- in the code of a live worker, or else of the last one
    uncatalogued_below bigint default 9223372036854775807  -- a key; see 87_catalogue.sql
);
create unique index _agent_is_one_row on _agent ((true));

-- Numbers both keys and queue positions.
create sequence _serial;

create table _invocations (
    key bigint primary key,
    id uuid not null,
    created_at timestamptz not null default now(),
    timeout float8,
    priority int not null,
    owner text collate "C" not null,
    session_id text collate "C",
    metadata jsonb not null,
    input json not null,
    parent_id uuid,
    retry_of uuid,
    origin jsonb,  -- of a retry: the key, id and started_version of the first try
    agent text collate "C",  -- null for the application's own handlers
    run_at timestamptz,
    webhook text,
    trace jsonb,   -- the headers traceparent and tracestate
    by_operator boolean not null default false,
    position bigint,  -- in its session, if that is not its key; see 33_sessions.sql
    subject bigint,   -- of a notice: the invocation whose end it reports
    constraint _invocations_one_per_id unique (id, owner)
);
create index _invocations_by_owner on _invocations (owner, key);
create index _invocations_by_session on _invocations (session_id, owner, key) where session_id is not null;
create index _invocations_by_metadata on _invocations using gin (metadata jsonb_path_ops) where metadata <> '{}';
create index _invocations_by_parent on _invocations (parent_id, key) where parent_id is not null;
create index _invocations_by_agent on _invocations (agent, key) where agent is not null;
create index _invocations_in_turn on _invocations ((session_id || ''), (owner || ''), coalesce(position, key))
    where session_id || '' is not null;
create index _invocations_by_subject on _invocations (subject) where subject is not null;

-- The sessions that have invocations. See 33_sessions.sql.
create table _sessions (
    created_at timestamptz not null,
    used_at timestamptz not null,  -- when its latest turn got its place
    owner text collate "C" not null,
    session_id text collate "C" not null,
    primary key (session_id, owner)
) with (autovacuum_vacuum_scale_factor = 0.05);
-- The condition keeps a search for one session, which does not name that column, away from this index.
create index _sessions_by_owner on _sessions (owner, used_at, session_id) where used_at is not null;
create index _sessions_by_use on _sessions (used_at);

-- Sessions that purge has deleted from, and that may have no invocation left.
create table _purged_sessions (
    owner text collate "C" not null,
    session_id text collate "C" not null
);
create index _purged_sessions_by_owner on _purged_sessions (owner, session_id);

create type _state as enum (
    'submitted',  -- inserted by submit(); has no place in the queue until a worker admits it
    'blocked',    -- behind another invocation of its session
    'ready',      -- waiting for a slot
    'active',     -- an attempt is running
    'stopping',   -- already ended; holds its session while the handler winds down
    'waiting',    -- between attempts, until a time or a letter; holds its session
    'delayed'     -- until its run_at, when it becomes 'submitted'
);

create table _queue (
    key bigint primary key,
    position bigint not null,
    last_event_id bigint not null default 0,
    claim_token bigint,        -- of the offer that started the attempt
    pin bigint,                -- under which the holder keeps the caller's credential
    started_at timestamptz,
    attempt_started_at timestamptz,
    heartbeat_at timestamptz,  -- when the attempt started or last stored an event
    deadline timestamptz,      -- for the timeout, or for the end of 'stopping'
    resume_at timestamptz,     -- set while an invocation waits for its recovery
    timeout float8,
    state _state not null,
    priority int not null,
    attempt int not null default 0,
    crashes int not null default 0,  -- since it last ran for an hour
    recovery_reason text,
    worker text collate "C",
    holder text collate "C" not null default '',  -- who may start it: '' any worker, '-' none, or see pins and blame
    owner text collate "C" not null,
    session_id text collate "C",
    -- See 61_blame.sql for these.
    convictions int not null default 0,   -- crashes that were put down to it
    lone_crashes int not null default 0,  -- crashes in which its worker ran nothing else, however long ago
    trial interval,                       -- how long a suspect must run to be cleared
    trial_ends_at timestamptz,
    last_change int not null default 0,  -- the number of the running attempt's latest change to memory
    -- See 44_waits.sql and 52_suspend.sql for these.
    wake_at timestamptz,                    -- when a waiting or delayed row is due, or since when a woken one is ready
    last_letter int not null default 0,     -- the number of the latest that was delivered
    last_suspended int not null default 0,  -- the latest attempt to end in a wait
    failures int not null default 0,        -- that were retried
    waiting_for jsonb,                      -- as clients are shown it
    awaited text[] collate "C",             -- the topics of the letters that wake it
    -- See 46_children.sql and 48_steering.sql for these.
    parent bigint,
    depth int not null default 0,
    is_detached boolean not null default false,
    has_children boolean not null default false,
    steers boolean not null default false,
    version text,                           -- of the worker that runs the attempt
    started_version text,
    agent text collate "C" not null default '',  -- '' for the application's own handlers
    wants_place boolean not null default false,  -- see 22_caps.sql
    has_webhook boolean not null default false,
    subject bigint                               -- of a notice: the invocation whose end it reports
) with (
    fillfactor = 60,
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 1000,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false  -- truncating locks the whole table
);
create unique index _queue_heads on _queue (session_id, owner)
    where session_id is not null and state in ('ready', 'active', 'stopping', 'waiting');
create index _queue_followers on _queue (session_id, owner, position)
    where session_id is not null and state in ('submitted', 'blocked');
create index _queue_submitted on _queue (position) where state = 'submitted';
create index _queue_startable on _queue (holder, agent, priority desc, position) where state = 'ready';
create index _queue_pinned on _queue (holder, pin) where pin is not null;
create index _queue_active on _queue (worker) where state = 'active';
create index _queue_deadlines on _queue (deadline) where deadline is not null;
create index _queue_recoveries on _queue (resume_at) where resume_at is not null;
create index _queue_trials on _queue (worker, trial_ends_at) where trial_ends_at is not null;
create index _queue_wakes on _queue (wake_at) where state = 'waiting';
create index _queue_waiting on _queue (key) where waiting_for is not null;
create index _queue_children on _queue (parent) where parent is not null;
create index _queue_offers on _queue (session_id, owner, position) where steers;
create index _queue_delayed on _queue (wake_at, key) where state = 'delayed';
create index _queue_notices on _queue (subject) where subject is not null;
create index _queue_backlog on _queue (owner)
    where state in ('submitted', 'blocked', 'ready') and not agent ^@ 'agentkit.';
-- The last condition of these three always holds. It keeps queries that do not name that column away from the index.
create index _queue_turns on _queue (agent, priority desc, owner, position) where state = 'ready' and owner is not null;
create index _queue_delayed_of on _queue (owner) where state = 'delayed' and owner is not null;
create index _queue_places on _queue (agent, owner) where worker is not null and agent is not null;

-- Whose turn it was last, among those who wait for a capped agent with one priority.
create table _turns (
    priority int not null,
    agent text collate "C" not null,
    owner text collate "C" not null,
    primary key (agent, priority)
) with (fillfactor = 20);

create table _schedules (
    created_at timestamptz not null default now(),
    next_at timestamptz,     -- null if the expression has no more ticks
    last_key bigint,         -- of the invocation that it started last
    dropped_at timestamptz,  -- since when no worker's code has it
    owner text collate "C" not null,
    name text collate "C" not null,
    cron text not null,
    timezone text not null,
    agent text collate "C",
    session_id text collate "C",
    digest text,                            -- of its definition in code; null for an owner's own
    replaced text[] not null default '{}',  -- the digests that it had before
    input json not null,
    primary key (owner, name)
);
create index _schedules_due on _schedules (next_at) where digest is null;
create index _schedules_in_code on _schedules (name) where digest is not null;

-- Every event but the final one, which is read from _results.
create table _events (
    key bigint not null,
    id bigint not null,
    created_at timestamptz not null default now(),
    attempt int not null,
    bytes int not null,  -- lets a page be cut to size without unpacking data
    type text not null,
    data json not null,
    primary key (key, id)
);
create index _events_usage on _events (created_at) where type = 'usage';

create table _steps (
    key bigint not null,
    created_at timestamptz not null default now(),
    attempt int not null,
    name text collate "C" not null,
    result json not null,
    primary key (key, name)
);

-- What a replay must find again of its handler's sleeps, signals, children and steering.
create table _waits (
    key bigint not null,
    until timestamptz,
    child uuid,
    round int,                  -- waits ended in this order; null for one that has not
    attempt int not null,       -- that wrote the row last
    letter int,                 -- that ended it; null if time did
    is_nested boolean not null, -- in a step or a tool, which a replay may skip
    id text collate "C" not null,
    primary key (key, id)
);

-- What has been sent to an invocation: signals, its children's results, and the inputs that it took for steering.
create table _letters (
    key bigint not null,
    id uuid not null default gen_random_uuid(),
    sent_at timestamptz not null default clock_timestamp(),
    number int,       -- 1, 2, 3... as they are delivered; null until then
    http_status int,  -- of a child
    bytes int not null,
    topic text collate "C" not null,  -- signal:<name>, child:<id> or steering:<call>
    value json,
    by_operator boolean not null default false,
    primary key (id, key)
);
create index _letters_in_order on _letters (key, number);
create index _letters_undelivered on _letters (key) where number is null;

-- The checkpoints of a chat turn that has no session. They go when the invocation is purged.
create table _scratch (
    key bigint not null,
    number bigint not null,
    data bytea not null,
    primary key (key, number)
);

-- Attempts that have ended. The running one is described by its row in _queue.
create table _attempts (
    key bigint not null,
    started_at timestamptz not null,
    finished_at timestamptz not null default clock_timestamp(),
    attempt int not null,
    worker text not null,
    outcome text not null,
    traceback text,
    version text,
    primary key (key, attempt)
);

create table _results (
    key bigint constraint _results_one_per_invocation primary key,
    event_id bigint not null,  -- of the final event
    started_at timestamptz,
    finished_at timestamptz not null default clock_timestamp(),
    attempt int not null,
    http_status int not null,
    status text not null,
    result json  -- the output or the error; null when cancelled
);
create index _results_by_age on _results (finished_at);
create index _results_unsuccessful on _results (status, key) where status <> 'completed';

-- Not unique, so that a user's open transaction makes no other request wait.
create table _cancel_requests (
    key bigint not null
);
create index _cancel_requests_by_key on _cancel_requests (key);

-- What a worker's code says of one agent.
create type _duty as (
    agent text collate "C",
    runs boolean,  -- or it only accepts its requests
    can_recover boolean,
    is_public boolean,
    max_active int,
    max_active_per_owner int
);

create table _workers (
    id text collate "C" primary key,
    started_at timestamptz not null default now(),
    heartbeat_at timestamptz not null,
    steady_since timestamptz not null,  -- every heartbeat since then was on time
    heartbeat_interval interval not null,
    stale_after interval not null,
    concurrency int not null,
    active int not null,
    draining boolean not null,
    format int not null default 1,      -- that its code was written for
    application text,
    max_crashes int,
    backend int,                        -- the Postgres process that took its last heartbeat
    partly_released boolean not null default false,  -- it is dead, and a lock has kept some of its attempts back
    version text,
    duties _duty[],                     -- null in format 1
    uncapped text[] collate "C",        -- the agents that it runs without a cap
    schedules jsonb                     -- the digest of each one in its code, by name
) with (fillfactor = 20);

-- The default compression, pglz, takes longer over a large payload than everything else together.
do $$
begin
    alter table _invocations alter input set compression lz4;
    alter table _events alter data set compression lz4;
    alter table _steps alter result set compression lz4;
    alter table _scratch alter data set compression lz4;
    alter table _letters alter value set compression lz4;
    alter table _results alter result set compression lz4;
exception when feature_not_supported then
    null;  -- this Postgres was built without it
end $$;
