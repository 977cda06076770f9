-- What only servers of format 1 call. It can go once the oldest format is 2.


-- When newer workers have taken over, they decide whether an invocation can be recovered.
-- Locks: sessions, then rows.
create or replace function fail_interrupted(p_limit int) returns int
language plpgsql as $$
begin
    return case when oldest_claiming_format = 1 then fail_unrecoverable(p_limit) else 0 end from _agent;
end $$;
