-- Letters: what is sent to an unfinished invocation.
--
-- A sender only inserts, so neither a user's open transaction nor a thousand children hold the invocation's row.
-- Delivery comes afterwards and numbers the letters under that row's lock, which suspending takes too. So either the
-- delivery finds the invocation waiting and wakes it, or the suspension finds the letter and does not wait.


create or replace function announce_letters(p_keys bigint[]) returns void
language plpgsql as $$
begin
    if cardinality(p_keys) > 0 then
        perform send_hint('letters', '-', array(select distinct 'k' || key from unnest(p_keys) key));
    end if;
end $$;


-- The caller holds the invocation's row.
create or replace function deliver_letters(p_key bigint) returns void
language plpgsql as $$
declare
    v_letter record;
    v_number int;
    v_topics text[];
begin
    for v_letter in select ctid, topic from _letters where key = p_key and number is null order by sent_at loop
        v_number := coalesce(v_number, (select last_letter from _queue where key = p_key)) + 1;
        v_topics := v_topics || v_letter.topic;
        update _letters set number = v_number where ctid = v_letter.ctid;
    end loop;
    if v_number is not null then
        update _queue set last_letter = v_number where key = p_key;
        perform wake(array(select key from _queue where key = p_key and awaited && v_topics));
    end if;
end $$;


-- Delivers letters, and wakes the waiting and delayed invocations whose time has come. Returns the seconds until there
-- is more to do, or null if nothing is in sight.
-- Locks: rows, skipping any that are locked.
create or replace function wake_waiting(p_limit int) returns float8
language plpgsql as $$
declare
    v_keys bigint[] := array(select distinct key from _letters where number is null order by key limit p_limit);
    v_key bigint;
    v_now timestamptz := clock_timestamp();  -- an index can be searched for a variable, but not for the call
    v_next_start timestamptz := end_delays(v_now, p_limit);
begin
    if cardinality(v_keys) > 0 then
        for v_key in select key from _queue where key = any(v_keys) for update skip locked loop
            perform deliver_letters(v_key);
        end loop;
        -- These came too late.
        delete from _letters l
        where key = any(v_keys) and number is null and (select true from _queue where key = l.key) is null;
    end if;
    perform wake(array(
        select key from _queue where state = 'waiting' and wake_at <= v_now
        order by wake_at limit p_limit for update skip locked
    ));
    if (select key from _letters where number is null order by key limit 1) is not null then
        return 0;
    end if;
    return extract(epoch from least(v_next_start, (
        select wake_at from _queue
        where state = 'waiting' and wake_at is not null order by wake_at limit 1  -- min() may be planned to read them all
    )) - clock_timestamp());
end $$;


-- Operators have room of their own, so that nobody else can crowd their signals out. Signals are counted one by one
-- only when there are enough letters of all kinds to reach the limit.
create or replace function has_room_for_signal(p_key bigint, p_by_operator boolean default false) returns boolean
language plpgsql stable as $$
begin
    if (select last_letter from _queue where key = p_key)
       + (select count(*) from _letters where key = p_key and number is null) < 10000 then
        return true;
    end if;
    return count(*) < 10000 from _letters where key = p_key and topic ^@ 'signal:' and by_operator = p_by_operator;
end $$;


-- Whether the invocation is in a lasting wait for this name, and every such wait takes only an operator's signal.
-- This only lets a sender be told. The handler's own attempt decides which signal ends a wait.
create or replace function awaits_only_operator(p_key bigint, p_name text) returns boolean
language plpgsql stable as $$
begin
    return coalesce(bool_and(sender is not null), false)
    from jsonb_to_recordset((select waiting_for from _queue where key = p_key)) as (kind text, name text, sender text)
    where kind = 'signal' and name = p_name;
end $$;


-- Leaves a signal for delivery. Its verdict is created, existing, conflict, finished, forbidden or full.
-- Locks: none. It waits for a transaction that has stored the same id and not yet ended. If an operator has chosen the
-- id, the caller holds the invocation's row.
create or replace function store_signal(
    p_key bigint, p_id uuid, p_name text, p_value json, p_by_operator boolean default false
) returns text
language plpgsql as $$
declare
    v_stored _letters;
begin
    loop
        -- As in invocation_by_id(), only the unique index can serve this range.
        select * into v_stored from _letters
        where id = p_id and (id, key) >= (p_id, p_key) and (id, key) <= (p_id, p_key);
        if found and p_by_operator and not v_stored.by_operator then
            -- Whoever guessed the id must not be able to block an operator's signal, or make it look like a repeat.
            update _letters set id = gen_random_uuid()
            where id = p_id and (id, key) >= (p_id, p_key) and (id, key) <= (p_id, p_key);
        elsif found then
            return case
                when v_stored.topic = 'signal:' || p_name and v_stored.by_operator = p_by_operator
                     and (v_stored.value::text = p_value::text or comparable(v_stored.value) = comparable(p_value))
                then 'existing' else 'conflict'
            end;
        end if;
        if not exists (select from _queue where key = p_key and state::text <> 'stopping') then
            return 'finished';
        elsif not p_by_operator and awaits_only_operator(p_key, p_name) then
            return 'forbidden';
        elsif not has_room_for_signal(p_key, p_by_operator) then
            return 'full';
        end if;
        insert into _letters (key, id, topic, value, bytes, by_operator)
        values (p_key, p_id, 'signal:' || p_name, p_value, octet_length(p_value::text), p_by_operator)
        on conflict do nothing;
        exit when found;
    end loop;
    return 'created';
end $$;


-- Stores and delivers signals: [{invocation_id, owner, id, name, value, by_operator}]. Returns a verdict for each,
-- which is that of store_signal(), or unknown.
-- Locks: rows.
create or replace function accept_signals(p_signals jsonb) returns text[]
language plpgsql as $$
declare
    v_keys bigint[] := array(
        select (select key from invocation_by_id(s.invocation_id, s.owner))
        from jsonb_to_recordset(p_signals) as s (invocation_id uuid, owner text)
    );
    v_running bigint[] := array(
        select key from (select key, state from _queue where key = any(v_keys) order by key for update) locked
        where state::text = 'active'
    );
    v_signal record;
    v_verdicts text[] := '{}';
begin
    for v_signal in
        select *, v_keys[ordinality] as key
        from rows from (jsonb_to_recordset(p_signals) as (id uuid, name text, value text, by_operator boolean))
            with ordinality
    loop
        v_verdicts := v_verdicts || case
            when v_signal.key is null then 'unknown'
            else store_signal(
                v_signal.key, v_signal.id, v_signal.name, v_signal.value::json, v_signal.by_operator is true
            )
        end;
        if v_verdicts[v_signal.ordinality] = 'created' then
            perform deliver_letters(v_signal.key);
        end if;
    end loop;
    perform announce_letters(v_running);
    return v_verdicts;
end $$;


-- The next letters after a number: at most 1,000, and no more once they have passed 256 kB. A large value is left to
-- read_letter().
create or replace function letters_after(p_key bigint, p_after int) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(json_build_object(
        'number', number, 'topic', topic, 'sent_at', extract(epoch from sent_at)::float8, 'http_status', http_status,
        'value', case when bytes <= 16384 then coalesce(value::text, 'null') end, 'by_operator', by_operator
    ) order by number), '[]')
    from (
        select *, sum(size) over (order by number) - size as bytes_before
        from (select * from _letters where key = p_key and number > p_after order by number limit 1000) l,
        lateral (select case when bytes <= 16384 then bytes else 0 end) s (size)
    ) page
    where bytes_before < 262144;
end $$;


-- Locks: none.
create or replace function read_letter(p_key bigint, p_number int) returns text
language plpgsql stable as $$
begin
    return coalesce(value::text, 'null') from _letters where key = p_key and number = p_number;
end $$;


-- Which of these invocations, [{key, last_letter}], have had a later letter delivered.
-- Locks: none.
create or replace function read_letter_progress(p_known jsonb) returns bigint[]
language plpgsql stable as $$
begin
    return array(
        select key from jsonb_to_recordset(p_known) as k (key bigint, last_letter int)
        where last_letter < (select last_letter from _queue where key = k.key)
    );
end $$;
