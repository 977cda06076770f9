-- A tour
--
-- Every change of state is one of these functions, called in a transaction of its own; only the public ones, in
-- 85_functions.sql, run in a user's transaction. An unfinished invocation has a row in _queue, which moves like this:
--
--   submit ──> submitted ──admit──┐
--                                 ├──> blocked ──promote──> ready ──claim──> active ──finish──> (gone)
--   accept ───────────────────────┘                          ^ ^               │ │ │
--                                                            │ └────release────┘ │ └──stop──> stopping ──> (gone)
--                                                            └─wake─ waiting <───┘suspend
--
-- An invocation with nothing to wait for skips states: accept and finish usually make it active themselves.
-- A stop (cancel or timeout) can come in any state. An invocation that acts as its caller is pinned to one worker:
-- see 62_pins.sql. One that keeps crashing is kept apart from the others: see 61_blame.sql. One with a run_at is
-- delayed until then, and goes on as submitted. One of a capped agent always passes through ready: see 22_caps.sql.
--
-- Locks are taken in one order: advisory locks (sessions and the claim token) sorted by number, then rows of _queue
-- sorted by key. A session's lock guards whether it has a head, and the order of its turns. Only lock_for_handover()
-- lets the head change without it. A row's lock is the fence: a write by an attempt counts only if the locked row is
-- active and bears that attempt's number.
--
-- A function that can start attempts takes an offer: the worker's id, its free slots, and a token that is stored on
-- the rows it claims. A worker that missed the reply asks attempts_claimed() what the token got.
--
-- Batches arrive as JSON arrays, with each payload inside as a string, and replies leave as JSON.
-- 90_settings.sql gives the entry points their search path, lock timeout and planner settings.


-- A payload of a batch's nth item. Queries fetch it last, since each of their steps would make a copy of it.
create or replace function payload(p_batch jsonb, p_nth bigint, p_path text[]) returns json
language sql stable as $$
    select (p_batch #>> array_prepend((p_nth - 1)::text, p_path))::json
$$;


-- Whether a row in this state is its session's head. The index _queue_heads has the same list.
create or replace function is_head(p_state _state) returns boolean
language sql immutable as $$
    select p_state in ('ready', 'active', 'stopping', 'waiting')
$$;


-- The advisory lock of a session; null for no session.
create or replace function session_lock(p_owner text, p_session_id text) returns bigint
language sql stable as $$
    select hashtextextended(p_session_id, hashtextextended(p_owner, hashtextextended(current_schema(), 0)))
$$;


-- Locks the sessions of these invocations, and a claim token if there is one, until the end of the transaction.
create or replace function lock_sessions(p_keys bigint[], p_token bigint default null) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(lock) from (
        select p_token union all select session_lock(owner, session_id) from _queue where key = any(p_keys) order by 1
    ) sorted (lock);
end $$;


-- Whether a new invocation of this session would have to wait. Holds for as long as the session's lock does.
create or replace function session_has_head(p_owner text, p_session_id text) returns boolean
language plpgsql as $$
begin
    return exists (select from _queue where session_id = p_session_id and owner = p_owner and is_head(state));
end $$;


-- Tells listeners, at commit, where to look: "<topic> <sender> <key>:<event id> ...". It is only a hint.
-- A listener passes over a topic that it does not know. One of format 1 does not, and takes any "<number>:<number>"
-- for an event, so a new topic must spell its items in another way.
create or replace function send_hint(p_topic text, p_sender text default '-', p_items text[] default '{}')
returns void
language plpgsql as $$
begin
    -- A worker needs no word of its own writes, and commits that notify wait for each other across the cluster.
    if p_sender <> '-' and not exists (select from _workers where id <> p_sender) then
        return;
    end if;
    -- 190 items stay under NOTIFY's 8000 bytes, however long their numbers are.
    for v_from in 1 .. greatest(cardinality(p_items), 1) by 190 loop
        perform pg_notify(
            current_schema(), concat_ws(' ', p_topic, p_sender, array_to_string(p_items[v_from : v_from + 189], ' '))
        );
    end loop;
end $$;


-- Lets a worker find out whether hints reach it.
create or replace function send_probe(p_worker text) returns boolean
language plpgsql as $$
begin
    perform pg_notify(current_schema(), 'probe ' || p_worker);
    return true;
end $$;


-- An input in a form that is equal for all spellings of one value, whatever their key order, white space, escapes or
-- way of writing a number. It is computed only when an id comes again.
create or replace function comparable(p_input json) returns jsonb
language plpgsql immutable as $$
declare
    -- From here on every backslash starts an escape.
    v_text text := replace(p_input::text, '\\', '\u005c');
begin
    -- jsonb refuses NUL and lone surrogates, so spell them out. Doubling real backslashes keeps that unambiguous.
    v_text := regexp_replace(v_text, '\\u005c', '\&\&', 'gi');
    if v_text ~* '\\ud[89a-f]' then
        -- Hex digits that are spelled out need one letter case.
        select string_agg(case when n = 1 then part else lower(left(part, 4)) || substr(part, 5) end, '\u' order by n)
        into v_text
        from string_to_table(v_text, '\u') with ordinality split (part, n);
        -- Pairs hide as \U meanwhile. A lookbehind would read the text from its start again for every match.
        v_text := regexp_replace(v_text, '\\u(d[89ab]..)\\u(d[c-f]..)', '\\U\1\\U\2', 'g');
    end if;
    return replace(regexp_replace(v_text, '\\u(?=0000|d[89a-f])', '\\u005cu', 'g'), '\U', '\u')::jsonb;
end $$;


-- The invocation with this id, if there is one. With a plain "owner = p_owner", a plan made on an empty table may
-- choose the index by owner, and walk all of the owner's invocations. Only the unique index can serve this range.
create or replace function invocation_by_id(p_id uuid, p_owner text) returns setof _invocations
language sql stable as $$
    select * from _invocations where id = p_id and (id, owner) >= (p_id, p_owner) and (id, owner) <= (p_id, p_owner)
$$;


-- Whether a stored value is short. Asking for its length instead would unpack it.
create or replace function is_small(p_stored json) returns boolean
language sql stable as $$
    select pg_column_size(p_stored) <= 1024 and pg_column_compression(p_stored) is null
$$;


-- Whether a request repeats the stored invocation of the same id. Equal text needs no parsing.
create or replace function repeats_request(p_stored _invocations, p_input text, p_session_id text, p_agent text)
returns boolean
language plpgsql immutable as $$
begin
    return (p_stored.session_id, p_stored.agent) is not distinct from (p_session_id, p_agent) and (
        p_stored.input::text = p_input
        or comparable(p_stored.input) = comparable(p_input::json)
    );
end $$;


-- When a timeout runs out; null for none. An absurd one would overflow, and fail every batch that tried to start it.
create or replace function deadline_after(p_start timestamptz, p_timeout float8) returns timestamptz
language sql stable as $$
    select p_start + make_interval(secs => case when p_timeout > 1e9 then 1e9 else p_timeout end)
$$;


-- Only a wake and a retry give a reason. The event of a recovery is as format 1 wrote it.
create or replace function started_event(p_attempt int, p_last_suspended int, p_recovery_reason text) returns text
language sql immutable as $$
    select case
        when p_attempt = 1 then '{"type": "run.started", "attempt": 1}'
        else '{"type": "run.started", "attempt": ' || p_attempt::text || case
            when p_attempt = p_last_suspended + 1 then ', "reason": "wake"}'
            when p_recovery_reason = 'retry' then ', "reason": "retry"}'
            else '}'
        end
    end
$$;
