-- Every write to this schema is a change: a JSON object whose "op" says what it does. A worker sends an attempt's
-- changes through the runtime schema's store_writes(), which fences them. A client of its own calls apply_changes().


-- Applies [{change, receipt, is_repeat}] in order, and returns their results. A change with a receipt takes effect once
-- and always has the same result. One without is skipped if the caller knows it for a repeat.
-- Locks: the rows of the sessions that exist, sorted by key.
create or replace function apply_changes(p_changes jsonb) returns jsonb
language plpgsql as $$
declare
    v_item record;
    v_result jsonb;
    v_results jsonb[] := '{}';
begin
    if jsonb_array_length(p_changes) > 1 then
        perform from _sessions
        where key = any(array(
            select session_key(item #>> '{change,owner}', item #>> '{change,session_id}')
            from jsonb_array_elements(p_changes) item
        ))
        order by key for update;
    end if;
    for v_item in select * from jsonb_to_recordset(p_changes) as (change jsonb, receipt uuid, is_repeat boolean) loop
        if v_item.receipt is not null then
            v_result := apply_once(v_item.change, v_item.receipt);
        else
            v_result := case when v_item.is_repeat is not true then apply_change(v_item.change) end;
        end if;
        v_results := v_results || v_result;
    end loop;
    return to_jsonb(v_results);
end $$;


-- No result holds users' text, so a receipt outlives nothing that was deleted.
create or replace function apply_once(p_change jsonb, p_receipt uuid) returns jsonb
language plpgsql as $$
declare
    v_result jsonb;
begin
    insert into _receipts (id) values (p_receipt) on conflict do nothing;
    if not found then
        return (select result from _receipts where id = p_receipt);
    end if;
    v_result := apply_change(p_change);
    update _receipts set result = v_result where id = p_receipt and v_result is not null;
    delete from _receipts where id = any(array(
        select id from _receipts where created_at < now() - interval '1 day'
        order by created_at limit 8 for update skip locked
    ));
    return v_result;
end $$;


create or replace function apply_change(p_change jsonb) returns jsonb
language plpgsql as $$
declare
    v_owner text := p_change ->> 'owner';
    v_session_id text := p_change ->> 'session_id';
begin
    case p_change ->> 'op'
        when 'save_turn' then perform save_turn(v_owner, v_session_id, p_change);
        when 'append' then perform insert_items(ensure_session(v_owner, v_session_id), null, p_change -> 'items');
        when 'remove_item' then return remove_item(lock_session(v_owner, v_session_id), (p_change -> 'position')::bigint);
        when 'clear' then perform empty_session(lock_session(v_owner, v_session_id));
        when 'delete' then return delete_session(lock_session(v_owner, v_session_id));
        when 'fork' then return fork_session(v_owner, v_session_id, p_change ->> 'new_session_id');
        when 'ask' then perform ask_by_hand(ensure_session(v_owner, v_session_id), v_owner, p_change);
        when 'answer' then return to_jsonb(answer_by_hand(lock_session(v_owner, v_session_id), p_change));
        when 'reopen' then perform reopen_by_hand(lock_session(v_owner, v_session_id), p_change);
        when 'add_memory' then return add_memory(v_owner, p_change);
        when 'update_memory' then return update_memory(v_owner, p_change);
        when 'embed_memories' then perform embed_memories(v_owner, p_change);
        when 'delete_memory' then return delete_memory(v_owner, p_change);
    end case;
    return null;
end $$;
