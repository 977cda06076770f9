-- Format 1 kept checkpoints in the tables of LangGraph's Postgres checkpointer, which exist only if that was installed.
-- A thread there is a session's key, or 'turn:<key>:<id>' for a turn without a session. The adapter converts a thread
-- when a turn first opens it.


create or replace function has_format_1_tables() returns boolean
language sql stable as $$
    select to_regclass('checkpoint_writes') is not null
$$;


-- The checkpoints that a turn may still need, with their values and writes; null if the thread has none. Those are, in
-- each namespace, the last one of each of its last two turns. A DeltaChannel is rebuilt from all of them. A subgraph
-- that ran as one task counts only while the checkpoint that started it does.
-- Locks: none.
create or replace function read_format_1_thread(p_thread text) returns json
language plpgsql stable as $$
begin
    if not has_format_1_tables() then
        return null;
    end if;
    return (
        with thread as materialized (
            select *, bool_or(metadata ? 'counters_since_delta_snapshot') over (partition by checkpoint_ns) as has_deltas,
                   max(checkpoint_id) over (partition by checkpoint_ns, metadata ->> 'agentkit_turn') as last_of_turn
            from checkpoints where thread_id = p_thread
        ), ranked as materialized (
            select *, checkpoint_id = last_of_turn
                      and dense_rank() over (partition by checkpoint_ns order by last_of_turn desc) <= 2 as is_recent
            from thread
        )
        select json_agg(json_build_object(
            'namespace', checkpoint_ns, 'id', checkpoint_id, 'parent', parent_checkpoint_id,
            'checkpoint', checkpoint::text, 'metadata', metadata::text,
            'blobs', array(
                select json_build_array(b.channel, b.type, replace(encode(b.blob, 'base64'), E'\n', ''))
                from jsonb_each_text(c.checkpoint -> 'channel_versions') v, checkpoint_blobs b
                where (b.thread_id, b.checkpoint_ns, b.channel, b.version) = (p_thread, c.checkpoint_ns, v.key, v.value)
                  and b.type <> 'empty'
            ),
            'writes', array(
                select json_build_array(task_id, task_path, idx, channel, type, replace(encode(blob, 'base64'), E'\n', ''))
                from checkpoint_writes w
                where (w.thread_id, w.checkpoint_ns, w.checkpoint_id) = (p_thread, c.checkpoint_ns, c.checkpoint_id)
            )
        ))
        from ranked c
        where (is_recent or has_deltas) and (
            checkpoint_ns !~ ':'
            or metadata #>> '{parents,""}' in (select checkpoint_id from ranked where checkpoint_ns = '' and is_recent)
        )
    );
end $$;


create or replace function delete_format_1_threads(p_threads text[]) returns void
language plpgsql as $$
begin
    if has_format_1_tables() then
        delete from checkpoint_blobs where thread_id = any(p_threads);
        delete from checkpoints where thread_id = any(p_threads);
        delete from checkpoint_writes where thread_id = any(p_threads);
    end if;
end $$;


create or replace function copy_format_1_thread(p_source text, p_target text) returns void
language plpgsql as $$
declare
    v_table text;
begin
    if has_format_1_tables() then
        foreach v_table in array array['checkpoint_blobs', 'checkpoints', 'checkpoint_writes'] loop
            execute format(
                'insert into %1$I select copy.* from %1$I original, '
                'jsonb_populate_record(original, jsonb_build_object(%2$L, $2)) copy where original.thread_id = $1',
                v_table, 'thread_id'
            ) using p_source, p_target;
        end loop;
    end if;
end $$;


-- A worker of format 1 would not see the converted checkpoints, and would start the conversation anew.
create or replace function require_unconverted(p_owner text, p_session_id text) returns void
language plpgsql stable as $$
begin
    if exists (select from _sessions where session_id = p_session_id and owner = p_owner and graph_version is not null)
    then
        raise feature_not_supported using
            message = 'a newer AgentKit has taken this session over. Only such a server can go on with it';
    end if;
end $$;
