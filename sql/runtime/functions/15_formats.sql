-- Workers of several releases share a schema during a deploy. Each states its format in its heartbeat.
-- Nothing here takes a lock.


-- A worker that is not on record counts as the oldest.
create or replace function format_of(p_worker text) returns int
language plpgsql stable as $$
begin
    return coalesce((select format from _workers where id = p_worker), 1);
end $$;


-- Whether a worker may start invocations that are not pinned to it. Format 1 cannot pass over what it does not know,
-- so its workers start none once a newer worker has run. Later formats can, until the schema has outgrown them.
create or replace function may_start_any(p_worker text) returns boolean
language plpgsql stable as $$
begin
    return format_of(p_worker) >= greatest(oldest_format, oldest_claiming_format) from _agent;
end $$;


-- Whether a server written for p_format is of use. One that may start nothing is, while another worker does so for it.
create or replace function supports_format(p_format int) returns boolean
language plpgsql stable as $$
begin
    return p_format between a.oldest_format and a.format and (
        p_format >= a.oldest_claiming_format or exists (
            select from _workers w
            where w.format >= a.oldest_claiming_format and concurrency > 0 and heartbeat_at > now() - stale_after
        )
    ) from _agent a;
end $$;
