alter table _invocations add parent_id uuid, add retry_of uuid, add origin jsonb;
alter table _queue
    add wake_at timestamptz,
    add last_letter int not null default 0,
    add last_suspended int not null default 0,
    add failures int not null default 0,
    add waiting_for jsonb,
    add awaited text[] collate "C",
    add parent bigint,
    add depth int not null default 0,
    add is_detached boolean not null default false,
    add has_children boolean not null default false,
    add steers boolean not null default false,
    add version text,
    add started_version text;
alter table _attempts add version text;
alter table _workers add version text;
alter type _state add value 'waiting';

create table _waits (
    key bigint not null,
    until timestamptz,
    child uuid,
    round int,
    attempt int not null,
    letter int,
    is_nested boolean not null,
    id text collate "C" not null,
    primary key (key, id)
);

create table _letters (
    key bigint not null,
    id uuid not null default gen_random_uuid(),
    sent_at timestamptz not null default clock_timestamp(),
    number int,
    http_status int,
    bytes int not null,
    topic text collate "C" not null,
    value json,
    primary key (id, key)
);
create index _letters_in_order on _letters (key, number);
create index _letters_undelivered on _letters (key) where number is null;

do $$
begin
    alter table _letters alter value set compression lz4;
exception when feature_not_supported then
    null;  -- this Postgres was built without it
end $$;
