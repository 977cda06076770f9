-- Listing invocations, newest first: one owner's, or with a null owner everybody's. Nothing here takes a lock.
--
-- No one index covers a mix of filters, and which filter is the narrow one changes from call to call. So each filter
-- answers a single question from its own index, "what is your newest key at or below this one?", and they take turns
-- until they agree. That skips whatever any of them rules out: a deep backlog, a long history, other owners.


-- The newest invocation of an owner, or of one of its sessions, at or below p_key. Without an owner, the newest.
-- Rows are compared and ordered as a whole here and below, so that only the intended index can serve the query.
create or replace function newest_of_owner(p_owner text, p_session_id text, p_key bigint) returns bigint
language plpgsql stable as $$
begin
    if p_owner is null then
        return key from _invocations where key <= p_key order by key desc limit 1;
    elsif p_session_id is null then
        return case when owner = p_owner then key end from _invocations
        where (owner, key) <= (p_owner, p_key)
        order by owner desc, key desc limit 1;
    end if;
    return case when session_id = p_session_id and owner = p_owner then key end from _invocations
    where session_id is not null and (session_id, owner, key) <= (p_session_id, p_owner, p_key)
    order by session_id desc, owner desc, key desc limit 1;
end $$;


-- The owners who have used a session id, or null if there are more than 8.
create or replace function few_owners_of(p_session_id text) returns text[]
language plpgsql stable as $$
declare
    v_owners text[] := '{}';
    v_next record;
begin
    select session_id, owner into v_next from _invocations
    where session_id is not null and (session_id, owner) >= (p_session_id, '') order by session_id, owner, key limit 1;
    while v_next.session_id = p_session_id loop
        if cardinality(v_owners) = 8 then
            return null;
        end if;
        v_owners := v_owners || v_next.owner;
        -- No text lies between an owner and that owner with this character after it.
        select session_id, owner into v_next from _invocations
        where session_id is not null and (session_id, owner) >= (p_session_id, v_next.owner || chr(1))
        order by session_id, owner, key limit 1;
    end loop;
    return v_owners;
end $$;


-- The newest invocation at or below p_key that is queued, completed, failed or cancelled.
create or replace function newest_with_status(p_status text, p_key bigint) returns bigint
language plpgsql stable as $$
begin
    if p_status = 'queued' then
        return key from _queue
        where key <= p_key and state::text in ('submitted', 'blocked', 'ready', 'waiting', 'delayed')
        order by key desc limit 1;
    elsif p_status = 'completed' then
        return key from _results where key <= p_key and status = 'completed' order by key desc limit 1;
    end if;
    return case when status = p_status then key end from _results
    where status <> 'completed' and (status, key) <= (p_status, p_key)
    order by status desc, key desc limit 1;
end $$;


create or replace function newest_of_agent(p_agent text, p_key bigint) returns bigint
language plpgsql stable as $$
begin
    return case when agent = p_agent then key end from _invocations
    where agent is not null and (agent, key) <= (p_agent, p_key)
    order by agent desc, key desc limit 1;
end $$;


-- A test for metadata that has all of these tags, ["name:value"]; null for none. A name may hold colons as a value
-- may, so every colon within a name's length is tried as the divider.
create or replace function tags_test(p_tags jsonb) returns jsonpath
language sql stable as $$
    select string_agg('(' || readings || ')', ' && ')::jsonpath
    from jsonb_array_elements_text(p_tags) tag,
    lateral (
        select string_agg(format('$.%s == %s', to_json(left(tag, n - 1)), to_json(substr(tag, n + 1))), ' || ')
        from generate_series(2, 65) n where substr(tag, n, 1) = ':'
    ) split (readings)
$$;


-- The keys of all the owner's invocations whose metadata passes the test, ascending.
-- A GIN index is read only by a bitmap scan. The owner is compared in a way that no other index can serve.
create or replace function keys_tagged(p_owner text, p_test jsonpath) returns bigint[]
language plpgsql stable set enable_bitmapscan = on set enable_indexscan = off as $$
begin
    return array(
        select key from _invocations
        where metadata @@ p_test and metadata <> '{}' and coalesce(owner = p_owner, true)
        order by key
    );
end $$;


-- The newest p_limit keys at or below p_key that pass every filter which is not null. p_key comes back as the place
-- to go on from, or null at the end. Broad filters that never agree would take a turn per row, and hold one of a
-- server's few connections for seconds, so the search may also stop early.
-- A p_agent of '' means the application's own handlers. Notices are left out unless it names their agent.
create or replace function keys_matching(
    p_owner text, p_session_id text, p_status text, p_test jsonpath, inout p_key bigint, p_limit int,
    out p_keys bigint[], p_parent_id uuid default null, p_waiting boolean default null, p_agent text default null
)
language plpgsql stable as $$
declare
    v_candidate bigint;
    v_agent text;
    v_has_tags boolean;
    v_is_in_session boolean;
    v_misses int := 0;
    v_owners text[];
    -- The indexes of these four have no order by key, so their keys are sorted once, for width_bucket() to search.
    v_active bigint[] := array(
        select key from _queue where p_status = 'active' and state = 'active'
        order by key + 0  -- plain key would invite a walk through the whole backlog
    );
    v_tagged bigint[];
    v_in_session bigint[];
    v_children bigint[] := array(select key from _invocations where parent_id = p_parent_id order by key + 0);
begin
    p_keys := '{}';
    if p_owner is null and p_session_id is not null then
        v_owners := few_owners_of(p_session_id);
    end if;
    for v_turn in 1 .. 10000 loop
        exit when p_key is null or cardinality(p_keys) = p_limit;
        if v_owners is null then
            v_candidate := newest_of_owner(p_owner, p_session_id, p_key);
        else
            v_candidate := max(newest_of_owner(owner, p_session_id, p_key)) from unnest(v_owners) owner;
        end if;
        p_key := v_candidate;
        if p_status = 'active' then
            p_key := v_active[width_bucket(p_key, v_active)];
        elsif p_status is not null then
            p_key := newest_with_status(p_status, p_key);
        end if;
        if v_tagged is not null then
            p_key := v_tagged[width_bucket(p_key, v_tagged)];
        end if;
        if v_in_session is not null then
            p_key := v_in_session[width_bucket(p_key, v_in_session)];
        end if;
        if p_parent_id is not null then
            p_key := v_children[width_bucket(p_key, v_children)];
        end if;
        if p_agent <> '' then
            p_key := newest_of_agent(p_agent, p_key);
        end if;
        if p_waiting then
            p_key := key from _queue where key <= p_key and waiting_for is not null order by key desc limit 1;
        elsif not p_waiting and exists (select from _queue where key = p_key and waiting_for is not null) then
            p_key := p_key - 1;
        end if;
        continue when p_key is null or p_key < v_candidate;

        select coalesce(agent, ''), p_test is null or metadata @@ p_test,
               p_session_id is null or session_id is not distinct from p_session_id
        into v_agent, v_has_tags, v_is_in_session
        from _invocations where key = p_key;
        if v_has_tags and v_is_in_session and coalesce(v_agent = p_agent, not v_agent ^@ 'agentkit.') then
            p_keys := p_keys || p_key;
        elsif (v_has_tags and v_is_in_session) is not true then
            -- The index gives all of a tag's rows or none, which pays only once the tag has proved rare. The same goes
            -- for a session id that many owners use.
            v_misses := v_misses + 1;
            if v_misses > 200 + 20 * cardinality(p_keys) and v_is_in_session then
                v_tagged := keys_tagged(p_owner, p_test);
            elsif v_misses > 200 + 20 * cardinality(p_keys) then
                v_in_session := array(select key from _invocations where session_id = p_session_id order by key + 0);
            end if;
        end if;
        p_key := p_key - 1;
    end loop;
end $$;


-- One page, from the key p_from down, as read_invocation() gives them: at most p_limit, and no more once they have
-- passed p_bytes. next_key is where the next page starts, and null after the last.
create or replace function list_invocations(
    p_owner text, p_session_id text, p_status text, p_tags jsonb, p_include text[],
    p_from bigint, p_limit int, p_bytes int, p_parent_id uuid default null, p_waiting boolean default null,
    p_agent text default null
) returns json
language plpgsql stable as $$
declare
    v_found record := keys_matching(
        p_owner, p_session_id, p_status, tags_test(p_tags), coalesce(p_from, 9223372036854775807), p_limit + 1,
        p_parent_id, p_waiting, p_agent
    );
    v_key bigint;
    v_invocation json;
    v_page json[] := '{}';
begin
    foreach v_key in array v_found.p_keys[: p_limit] loop
        v_invocation := read_invocation(v_key, p_include);
        v_page := v_page || v_invocation;
        p_bytes := p_bytes - octet_length(v_invocation::text);
        exit when p_bytes <= 0;
    end loop;
    return json_build_object(
        'invocations', v_page, 'next_key', coalesce(v_found.p_keys[cardinality(v_page) + 1], v_found.p_key)
    );
end $$;
