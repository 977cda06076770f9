-- Interrupts: the questions that a session's agents have asked. The caller of each write holds the session's row.
--
-- An adapter reads its questions as a turn opens, decides on them itself, and writes back the list. Those of a
-- hand-written agent are decided here. They are kept once answered, which tells a second answer from an unknown id.


-- An adapter's id ends with the name of the agent that asked.
create or replace function agent_in(p_id text) returns text
language sql immutable as $$
    select coalesce(substring(p_id from '-(.*)'), '')
$$;


-- Makes these, [{id, name, answered_by, approver, value}], the adapters' questions. A known one keeps its value.
-- One may have been withdrawn since the turn read it. It stays so, and an answer to it fails the save: an adapter acts
-- on an answer only once that is committed.
create or replace function set_interrupts(p_session bigint, p_owner text, p_turn text, p_interrupts jsonb) returns void
language plpgsql as $$
begin
    if exists (
        select from _interrupts where session = p_session and answered_by = 'withdrawn'
          and p_interrupts @> jsonb_build_array(jsonb_build_object('id', id, 'answered_by', p_turn))
    ) then
        raise check_violation using message = 'the question that this turn answers has been withdrawn';
    end if;
    delete from _interrupts
    where session = p_session and not is_handwritten
      and id <> all(array(select jsonb_array_elements(p_interrupts) ->> 'id'));
    insert into _interrupts as stored (session, id, name, answered_by, approver, value, owner, agent, asked_by, asked_at)
    select p_session, id, name, answered_by, approver, value::json, p_owner,
           agent_in(id), p_turn, clock_timestamp()
    from jsonb_to_recordset(p_interrupts) as (id text, name text, answered_by text, approver text, value text)
    on conflict (session, id) do update
    set answered_by = excluded.answered_by, approver = excluded.approver, owner = excluded.owner,
        value = coalesce(excluded.value, stored.value)
    where stored.answered_by is distinct from 'withdrawn';
end $$;


-- An id that is asked again can be answered again.
create or replace function ask_by_hand(p_session bigint, p_owner text, p_change jsonb) returns void
language plpgsql as $$
begin
    insert into _interrupts (session, id, name, value, owner, agent, asked_by, asked_at, is_handwritten)
    values (
        p_session, p_change ->> 'id', '', (p_change ->> 'value')::json, p_owner, p_change ->> 'agent',
        p_change ->> 'turn', clock_timestamp(), true
    )
    on conflict (session, id) do update
    set answered_by = null, value = excluded.value, agent = excluded.agent, asked_by = excluded.asked_by,
        asked_at = excluded.asked_at;
end $$;


-- What an answer to this id would be: taken; stale; adapter, for a question that is left to one; or unknown, in a session
-- where nothing was asked by hand. Only the invocation that has taken it can again, or one retry, which takes it over.
create or replace function verdict_on(p_session bigint, p_id text, p_change jsonb) returns text
language plpgsql stable as $$
declare
    v_asked _interrupts := i from _interrupts i where session = p_session and id = p_id;
begin
    if v_asked.id is null then
        return case when exists (select from _interrupts where session = p_session and is_handwritten)
            then 'stale' else 'unknown' end;
    elsif not v_asked.is_handwritten then
        return case when agent_in(v_asked.id) = p_change ->> 'agent' then 'adapter' else 'stale' end;
    elsif v_asked.agent <> p_change ->> 'agent'
          or v_asked.answered_by <> p_change ->> 'turn'
             and split_part(v_asked.answered_by, ':', 2) is distinct from p_change ->> 'retry_of'
    then
        return 'stale';
    end if;
    return 'taken';
end $$;


-- Uses up all the questions of these ids, or none. Returns the verdict that they share; mixed, if some are an
-- adapter's and the rest could be taken; or else stale.
create or replace function answer_by_hand(p_session bigint, p_change jsonb) returns text
language plpgsql as $$
declare
    v_turn text := p_change ->> 'turn';
    v_ids text[] := array(select jsonb_array_elements_text(p_change -> 'ids'));
    v_verdicts text[] := array(select distinct verdict_on(p_session, id, p_change) from unnest(v_ids) id);
begin
    if cardinality(v_verdicts) > 1 then
        return case when v_verdicts <@ array['adapter', 'taken'] then 'mixed' else 'stale' end;
    elsif v_verdicts[1] = 'taken' then
        -- A replay may find that its own turn has asked an id again. That question is for a later turn.
        update _interrupts set answered_by = v_turn
        where session = p_session and id = any(v_ids) and asked_by is distinct from v_turn;
    end if;
    return v_verdicts[1];
end $$;


create or replace function reopen_by_hand(p_session bigint, p_change jsonb) returns void
language plpgsql as $$
begin
    update _interrupts set answered_by = null
    where session = p_session and p_change -> 'ids' ? id and answered_by = p_change ->> 'turn';
end $$;


-- Closes what these invocations have asked, so that no turn can answer it, not even a retry of one that has. Returns
-- whether that changed anything.
-- Locks: the session's row.
create or replace function withdraw_interrupts(p_owner text, p_session_id text, p_invocation_ids jsonb) returns boolean
language plpgsql as $$
declare
    v_session bigint := lock_session(p_owner, p_session_id);
begin
    update _interrupts set answered_by = 'withdrawn'
    where session = v_session and p_invocation_ids ? split_part(asked_by, ':', 2)
      and answered_by is distinct from 'withdrawn';
    return found;
end $$;
