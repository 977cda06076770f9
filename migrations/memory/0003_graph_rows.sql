alter table _sessions add turn text, add graph_version uuid;
alter table _receipts add result jsonb;

create table _graph_rows (
    session bigint not null references _sessions on delete cascade,
    number bigint not null,
    data bytea not null,
    primary key (session, number)
);

do $$
begin
    alter table _graph_rows alter data set compression lz4;
    alter table _items alter item set compression lz4;
    alter table _sessions alter state set compression lz4;
exception when feature_not_supported then
    null;  -- this Postgres was built without it
end $$;
