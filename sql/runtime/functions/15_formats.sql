-- Workers of several releases share a schema during a deploy. Each states its format in its heartbeat.
-- Nothing here takes a lock.


-- A worker that is not on record counts as the oldest.
create or replace function format_of(p_worker text) returns int
language plpgsql stable as $$
begin
    return coalesce((select format from _workers where id = p_worker), 1);
end $$;


-- Whether a worker of format 2 or later is there to start attempts.
create or replace function newer_worker_is_alive() returns boolean
language plpgsql stable as $$
begin
    return exists (
        select from _workers where format >= 2 and concurrency > 0 and not draining and heartbeat_at > now() - stale_after
    );
end $$;


-- Whether a worker may start invocations that are not pinned to it. Format 1 would start even one that uses a feature
-- it lacks, so it stands back while a newer worker is alive. Later formats go on until the schema has outgrown them.
create or replace function may_start_any(p_worker text) returns boolean
language plpgsql stable as $$
declare
    v_format int := format_of(p_worker);
begin
    return v_format >= oldest_format and (v_format >= 2 or not newer_worker_is_alive()) from _agent;
end $$;


create or replace function supports_format(p_format int) returns boolean
language plpgsql stable as $$
begin
    return p_format between oldest_format and format from _agent;
end $$;
