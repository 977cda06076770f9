-- The public functions. Their names and arguments are a promise.
--
-- They run inside a user's transaction, which may stay open for hours and at any isolation level. So they take no
-- advisory lock and lock no row of _queue: they leave word, and a worker acts on it after the commit.
-- They run with their owner's rights, so that a caller needs no grant on a table.


-- Stores an invocation for admit_submitted() to find, unless its id exists. Returns its status.
-- input is polymorphic because a literal would be ambiguous between overloads, and a grant would have to name each.
-- Locks: none. It waits for a transaction that has stored the same id and not yet ended.
create or replace function submit(
    id uuid, input anycompatible, session_id text default null, owner text default '',
    priority int default 0, timeout float8 default null, metadata jsonb default '{}',
    agent text default null, run_at timestamptz default null, webhook text default null
) returns text
language plpgsql security definer set search_path from current as $$
declare
    v_input json;
    v_stored _invocations;
    v_status text;
begin
    perform require_json_type(pg_typeof(input), 'input');
    v_input := checked_input(input::text);
    priority := coalesce(priority, 0);
    metadata := coalesce(metadata, '{}');
    agent := nullif(agent, 'default');
    perform require(id is not null, 'id must not be NULL'),
            require(session_id is null or length(session_id) between 1 and 512,
                    'session_id must have 1 to 512 characters'),
            require(octet_length(owner) <= 512, 'owner must be text of at most 512 bytes, and not NULL'),
            require(timeout is null or timeout > 0 and timeout <= 1e9,
                    'timeout must be above 0 and at most 1e9 seconds'),
            require(agent is null or agent ~ '^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$',
                    'agent must be a name of up to 64 letters, digits, - and _'),
            require(run_at is null or run_at between '1970-01-01Z' and '9000-01-01Z',
                    'run_at must be between the years 1970 and 9000'),
            require(webhook is null or webhook ~* '^https?://' and length(webhook) <= 2048,
                    'webhook must be an http or https URL of at most 2048 characters'),
            check_metadata(metadata);

    -- A second round finds the invocation that got in the way of the insert.
    loop
        select * into v_stored from invocation_by_id(submit.id, submit.owner);
        if found then
            select status into v_status from _standings where key = v_stored.key;
            exit when found;  -- else it has just been purged, and its id is free
        end if;
        if store_submitted(id, owner, v_input, session_id, agent, metadata, run_at, priority, timeout, webhook) is not null
        then
            return 'queued';
        end if;
    end loop;

    if not repeats_request(v_stored, v_input::text, session_id, agent) then
        raise unique_violation using
            message = format('ID_CONFLICT: the id %s was already used with another input, session_id or agent', id);
    end if;
    return v_status;
end $$;

comment on function submit(uuid, anycompatible, text, text, int, float8, jsonb, text, timestamptz, text) is
    'Enqueues an invocation when this transaction commits. Returns its status.';


-- Leaves a request for apply_cancel_requests(). Returns the status that it found, since the invocation may yet
-- finish before the caller commits.
-- Locks: none.
create or replace function cancel(id uuid, owner text default '') returns text
language plpgsql security definer set search_path from current as $$
declare
    v_found record := standing_of(id, owner);
begin
    if v_found.p_status in ('queued', 'active') then
        insert into _cancel_requests (key) values (v_found.p_key);
        perform send_hint('chores');
    end if;
    return v_found.p_status;
end $$;

comment on function cancel(uuid, text) is
    'Cancels an invocation when this transaction commits. Returns the status that it found.';


-- Leaves a signal for wake_waiting() to deliver. Returns the status that it found, as cancel() does.
-- Locks: none.
create or replace function signal(
    id uuid, name text, value anycompatible default 'null'::json, owner text default '',
    by_operator boolean default false
) returns text
language plpgsql security definer set search_path from current as $$
declare
    v_found record := standing_of(id, owner);
begin
    perform require_json_type(pg_typeof(value), 'value');
    perform require(length(name) between 1 and 512, 'name must have 1 to 512 characters');
    case store_signal(v_found.p_key, gen_random_uuid(), name, checked_input(value::text, 'value'), by_operator is true)
        when 'finished' then
            raise object_not_in_prerequisite_state using
                message = format('ALREADY_FINISHED: the invocation %s has ended, and takes no more signals', id);
        when 'forbidden' then
            raise insufficient_privilege using
                message = format('FORBIDDEN: the invocation %s takes this signal only with by_operator => true', id);
        when 'full' then
            raise program_limit_exceeded using message = 'TOO_MANY_SIGNALS: an invocation takes at most 10,000 signals';
        else
            perform announce_letters(array[v_found.p_key]);
    end case;
    return v_found.p_status;
end $$;

comment on function signal(uuid, text, anycompatible, text, boolean) is
    'Sends an invocation a signal when this transaction commits. Returns the status that it found.';


-- Locks: rows of _results, skipping any that are locked.
create or replace function purge(older_than interval) returns int
language plpgsql security definer set search_path from current as $$
begin
    perform require(older_than >= interval '0', 'older_than must be an interval of 0 or more');
    return delete_finished(older_than, null, null);
end $$;

comment on function purge(interval) is
    'Deletes the invocations that finished at least this long ago. Returns how many.';
