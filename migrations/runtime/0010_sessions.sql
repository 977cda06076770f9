alter table _agent add uncatalogued_below bigint default 9223372036854775807;
alter table _invocations add by_operator boolean not null default false, add position bigint, add subject bigint;
alter table _letters add by_operator boolean not null default false;

create table _sessions (
    created_at timestamptz not null,
    used_at timestamptz not null,
    owner text collate "C" not null,
    session_id text collate "C" not null,
    primary key (session_id, owner)
) with (autovacuum_vacuum_scale_factor = 0.05);
create index _sessions_by_owner on _sessions (owner, used_at, session_id) where used_at is not null;
create index _sessions_by_use on _sessions (used_at);

create table _purged_sessions (
    owner text collate "C" not null,
    session_id text collate "C" not null
);
create index _purged_sessions_by_owner on _purged_sessions (owner, session_id);
