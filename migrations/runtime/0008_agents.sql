create type _duty as (
    agent text collate "C",
    runs boolean,
    can_recover boolean,
    is_public boolean,
    max_active int,
    max_active_per_owner int
);

alter table _agent add has_on_finish boolean not null default false;
alter table _invocations add agent text collate "C", add run_at timestamptz, add webhook text, add trace jsonb;
alter table _queue
    add agent text collate "C" not null default '',
    add wants_place boolean not null default false,
    add has_webhook boolean not null default false,
    add subject bigint;
alter table _workers add duties _duty[], add uncapped text[] collate "C", add schedules jsonb;
alter type _state add value 'delayed';

create table _turns (
    priority int not null,
    agent text collate "C" not null,
    owner text collate "C" not null,
    primary key (agent, priority)
) with (fillfactor = 20);

create table _schedules (
    created_at timestamptz not null default now(),
    next_at timestamptz,
    last_key bigint,
    dropped_at timestamptz,
    owner text collate "C" not null,
    name text collate "C" not null,
    cron text not null,
    timezone text not null,
    agent text collate "C",
    session_id text collate "C",
    digest text,
    replaced text[] not null default '{}',
    input json not null,
    primary key (owner, name)
);
create index _schedules_due on _schedules (next_at) where digest is null;
create index _schedules_in_code on _schedules (name) where digest is not null;
