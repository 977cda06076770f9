-- A handler's journal: when each of its waits is due, what ended it, and in which order. The worker decides those
-- things from the letters and from this clock, and a replay finds them here.


-- What a replay begins with.
-- Locks: none.
create or replace function read_journal(p_key bigint) returns json
language plpgsql stable as $$
begin
    return json_build_object(
        'entries', array(
            select to_json(entry) from (
                select id, is_nested, extract(epoch from until)::float8 as until, child, round, attempt, letter,
                       case when id ^@ 'signal:' then (
                           select by_operator from _letters where key = p_key and number = w.letter
                       ) end is true as by_operator
                from _waits w where key = p_key
            ) entry
        ),
        'letters', letters_after(p_key, 0),
        'last_letter', coalesce((select last_letter from _queue where key = p_key), 0)
    );
end $$;


-- Stores entries: [{id, is_nested, until, seconds, child, round, letter}]. `seconds` count from now, and an entry keeps
-- the time that it was first given. Returns those times by id. The caller holds the row.
create or replace function write_entries(p_key bigint, p_attempt int, p_entries jsonb) returns json
language plpgsql as $$
declare
    v_times json;
begin
    with written as (
        insert into _waits as w (key, attempt, id, is_nested, until, child, round, letter)
        select p_key, p_attempt, id, is_nested,
               coalesce(to_timestamp(until), clock_timestamp() + make_interval(secs => seconds)), child, round, letter
        from jsonb_to_recordset(p_entries)
            as (id text, is_nested boolean, until float8, seconds float8, child uuid, round int, letter int)
        on conflict (key, id) do update set attempt = p_attempt, round = excluded.round, letter = excluded.letter
        returning id, until
    )
    select json_object_agg(id, extract(epoch from until)::float8) into v_times from written where until is not null;
    return coalesce(v_times, '{}');
end $$;


-- Brings attempts and their journals up to date with each other:
-- [{key, attempt, last_letter, entries, spawns, taking, waiting_for}]. `waiting_for` is for a wait that lasts in memory.
-- Returns the attempts that it started, and a reply for each update, which is null if its attempt is not the active one.
-- Locks: sessions and the token, then rows and caps.
create or replace function update_journals(p_updates jsonb, p_worker text, p_token bigint, p_slots int) returns json
language plpgsql as $$
declare
    v_keys bigint[] := array(select key from jsonb_to_recordset(p_updates) as (key bigint));
    v_update record;
    v_row _queue;
    v_times json;
    v_spawned record;
    v_steered int;
    v_has_place boolean;
    v_now timestamptz;
    v_claims jsonb := '[]';
    v_replies json[] := '{}';
begin
    perform pg_advisory_xact_lock(lock) from (
        select p_token
        union all
        select session_lock(request ->> 'owner', request ->> 'session_id')
        from jsonb_path_query(p_updates, '$[*].spawns[*].request ? (@.session_id != null)') request
        union all
        select (select session_lock(owner, session_id) from _queue where key = u.key)
        from jsonb_to_recordset(p_updates) as u (key bigint, taking jsonb) where taking is not null
        order by 1
    ) sorted (lock);
    perform from _queue where key = any(v_keys) order by key for update;

    for v_update in
        select * from jsonb_to_recordset(p_updates)
            as (key bigint, attempt int, last_letter int, entries jsonb, spawns jsonb, taking jsonb, waiting_for jsonb)
    loop
        select * into v_row from _queue
        where key = v_update.key and state::text = 'active' and attempt = v_update.attempt;
        if not found then
            v_replies := v_replies || null::json;
            continue;
        end if;
        v_spawned := spawn_children(v_row, v_update.spawns, p_worker, p_token, p_slots - jsonb_array_length(v_claims));
        v_claims := v_claims || v_spawned.p_claims;
        v_steered := case when v_update.taking is null then 0 else take_offers(v_row, v_update.taking) end;
        v_times := write_entries(v_row.key, v_row.attempt, v_update.entries);
        v_has_place := true;
        if v_row.waiting_for is distinct from v_update.waiting_for then
            v_has_place := show_wait(v_row, v_update.waiting_for);
        end if;
        v_now := clock_timestamp();  -- the reply has every letter that was committed by then
        perform deliver_letters(v_row.key);
        v_replies := v_replies || json_build_object(
            'now', extract(epoch from v_now)::float8, 'times', v_times, 'refusals', v_spawned.p_refusals,
            'cancelled', v_spawned.p_cancelled, 'steered', v_steered, 'has_place', v_has_place,
            'letters', letters_after(v_row.key, v_update.last_letter),
            'last_letter', (select last_letter from _queue where key = v_row.key)
        );
    end loop;
    perform limit_stall(pg_column_size(v_replies));
    return json_build_object('replies', v_replies, 'claims', v_claims);
end $$;
