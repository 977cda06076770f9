-- Steering: an invocation that is blocked in its session is also on offer to the one that runs there, if both are of
-- one agent. Taking it ends it and sends its input to the taker, in one commit, so it is used once: either there or as
-- a turn of its own.


create or replace function offers_to(p_owner text, p_session_id text) returns setof _queue
language sql stable as $$
    select * from _queue where session_id = p_session_id and owner = p_owner and steers and state::text = 'blocked'
$$;


-- The first inputs on offer to an invocation, for a handler that takes only those which it can use.
-- Locks: none.
create or replace function read_offers(p_key bigint) returns json
language plpgsql stable as $$
declare
    v_row _queue := (select q from _queue q where key = p_key);
    v_key bigint;
    v_offers json[] := '{}';
begin
    for v_key in
        select key from offers_to(v_row.owner, v_row.session_id) where agent = v_row.agent order by position limit 100
    loop
        v_offers := v_offers || json_build_object('key', key, 'input', input::text) from _invocations where key = v_key;
        exit when pg_column_size(v_offers) > 262144;
    end loop;
    return to_json(v_offers);
end $$;


-- Takes up to 100 offers as {entry, keys} says, unless the journal has that entry. Null keys mean any. Their letters
-- have the entry's id as their topic. Returns how many. The caller holds the taker's session and its row.
create or replace function take_offers(p_taker _queue, p_taking jsonb) returns int
language plpgsql as $$
declare
    v_topic text := p_taking #>> '{entry,id}';
    v_keys bigint[];
    v_key bigint;
begin
    if exists (select from _waits where key = p_taker.key and id = v_topic) then
        return 0;
    end if;
    perform write_entries(p_taker.key, p_taker.attempt, jsonb_build_array(p_taking -> 'entry'));
    -- A taker that is about to be stopped would never use them.
    if p_taker.deadline <= now() or exists (select from _cancel_requests where key = p_taker.key) then
        return 0;
    end if;
    v_keys := array(
        select key from offers_to(p_taker.owner, p_taker.session_id) o
        where agent = p_taker.agent and (p_taking -> 'keys' = 'null' or p_taking -> 'keys' @> to_jsonb(key))
          and (select true from _cancel_requests where key = o.key limit 1) is null
        order by position limit 100
    );
    foreach v_key in array v_keys loop
        insert into _letters (key, topic, value, bytes)
        select p_taker.key, v_topic, input, octet_length(input::text) from _invocations where key = v_key;
    end loop;
    return stop_invocations(
        v_keys, 'completed', 200, (select json_build_object('steered_into', id) from _invocations where key = p_taker.key)
    );
end $$;
