alter table _queue add last_change int not null default 0;

create table _scratch (
    key bigint not null,
    number bigint not null,
    data bytea not null,
    primary key (key, number)
);

do $$
begin
    alter table _scratch alter data set compression lz4;
exception when feature_not_supported then
    null;  -- this Postgres was built without it
end $$;
