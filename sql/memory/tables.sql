-- The memory schema's tables as they are today. The revisions in migrations/ make them, and a test compares the two.
--
-- What an agent remembers. Retention never comes here, and nothing here depends on the agent's other schema,
-- which may be dropped and made anew.

create table _store (
    format int not null,        -- of this schema
    oldest_format int not null, -- that code may be written for and still use this schema
    checksum text               -- of the revisions and the SQL that were applied last
);
create unique index _store_is_one_row on _store ((true));

-- A change whose commit went unanswered is sent again, and finds here what became of the first try.
create table _receipts (id uuid primary key, created_at timestamptz not null default now(), result jsonb);
create index _receipts_by_age on _receipts (created_at);

create table _sessions (
    key bigint generated always as identity primary key,
    owner text collate "C" not null,
    session_id text collate "C" not null,
    state json,                                           -- a framework's, between turns
    turn text,                                            -- the latest to write; null once the session is cleared
    graph_version uuid,                                   -- of its rows in _graph_rows; null while it has none
    used_at timestamptz default clock_timestamp(),        -- null until a worker has dated one of format 1
    cover json,                                           -- what a client says of it. See functions/55_additions.sql
    constraint _sessions_one_per_id unique (session_id, owner)
);
-- The condition keeps a search for one session, which does not name that column, away from this index.
create index _sessions_by_owner on _sessions (owner, used_at, session_id) where used_at is not null;
create index _sessions_by_use on _sessions (used_at);

create table _items (
    session bigint not null references _sessions on delete cascade,
    position bigint generated always as identity,  -- taken under the session's row lock
    created_at timestamptz not null default now(),
    turn text,                                     -- the invocation that a framework's adapter wrote it for
    item json not null,
    primary key (session, position)
);

-- Items that wait for a session's next turn. See functions/55_additions.sql.
create table _additions (
    session bigint not null references _sessions on delete cascade,
    position bigint generated always as identity,
    id text collate "C" not null,
    item text not null,  -- JSON
    reserved_by text,    -- a request that is about to store a turn with it
    reserved_at timestamptz,
    primary key (session, id)
);

-- A LangGraph thread. See functions/30_turns.sql.
create table _graph_rows (
    session bigint not null references _sessions on delete cascade,
    number bigint not null,
    data bytea not null,
    primary key (session, number)
);

create table _interrupts (
    session bigint not null references _sessions on delete cascade,
    id text not null,
    name text not null,  -- what the framework calls it, which it may use again for a later question
    answered_by text,    -- a turn, or 'withdrawn'
    -- Format 1 wrote none of the rest. See functions/35_interrupts.sql.
    asked_at timestamptz not null default now(),
    asked_by text,       -- a turn
    owner text collate "C",
    agent text collate "C" not null default '',
    approver text,       -- 'operator', or null if the owner may answer
    is_handwritten boolean not null default false,
    value json,
    primary key (session, id)
);
-- The last condition always holds. It keeps queries that do not name that column away from the index.
create index _interrupts_open on _interrupts (asked_at) where answered_by is null and agent is not null;
create index _interrupts_by_owner on _interrupts (owner, asked_at) where answered_by is null;

create table _memories (
    id uuid primary key default gen_random_uuid(),
    created_at timestamptz not null default clock_timestamp(),
    updated_at timestamptz not null default clock_timestamp(),
    owner text collate "C" not null,
    actor text collate "C" not null,
    content text not null,
    words tsvector not null,
    -- All null until it is embedded. See functions/40_memories.sql.
    embedded_as_of timestamptz,  -- the updated_at of the content that was embedded
    model bit varying,           -- the sketch of a sample text, by which a model is known
    sketch bit varying,          -- a bit for each of the vector's numbers
    vector bytea                 -- 16-bit floats
);
-- A search ranks one actor's rows, however many other actors have the same words.
create index _memories_by_actor on _memories (actor, owner, created_at);
-- For erasure. The condition keeps searches away from it.
create index _memories_by_owner on _memories (owner) where updated_at is not null;

-- The default compression, pglz, is slow.
do $$
begin
    alter table _graph_rows alter data set compression lz4;
    alter table _items alter item set compression lz4;
    alter table _sessions alter state set compression lz4;
exception when feature_not_supported then
    null;  -- this Postgres was built without it
end $$;
