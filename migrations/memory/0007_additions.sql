alter table _sessions add cover json;

create table _additions (
    session bigint not null references _sessions on delete cascade,
    position bigint generated always as identity,
    id text collate "C" not null,
    item text not null,
    reserved_by text,
    reserved_at timestamptz,
    primary key (session, id)
);
