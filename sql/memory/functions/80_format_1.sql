-- Format 1 kept checkpoints in the tables of LangGraph's Postgres checkpointer, which exist only if that was installed.
-- A thread there is a session's key, or 'turn:<key>:<id>' for a turn without a session. The adapter converts a thread
-- when a turn first opens it.


create or replace function has_format_1_tables() returns boolean
language sql stable as $$
    select to_regclass('checkpoint_writes') is not null
$$;


-- Those of p_channels that a checkpoint has to rebuild from earlier writes, because it has no whole value for them.
create or replace function lacking_in_format_1(p_thread text, p_namespace text, p_checkpoint jsonb, p_channels text[])
returns text[]
language plpgsql stable as $$
begin
    return array(
        select name from unnest(p_channels) name
        where p_checkpoint -> 'channel_versions' ? name and not p_checkpoint -> 'channel_values' ? name and not exists (
            select from checkpoint_blobs
            where (thread_id, checkpoint_ns, channel) = (p_thread, p_namespace, name)
              and version = p_checkpoint -> 'channel_versions' ->> name and type <> 'empty'
        )
    );
end $$;


-- The checkpoints that a turn may still need, with their values and writes; null if the thread has none. Those are, in
-- each namespace, the last one of each of its last two turns. A subgraph that ran as one task counts only while the
-- checkpoint that started it does. A DeltaChannel also needs their ancestors, back to its last whole value. These come
-- with that channel alone, because each would otherwise repeat all of the state.
-- Locks: none.
create or replace function read_format_1_thread(p_thread text) returns json
language plpgsql stable as $$
begin
    if not has_format_1_tables() then
        return null;
    end if;
    return (
        with recursive ends as materialized (
            select checkpoint_ns, max(checkpoint_id) as checkpoint_id,
                   rank() over (partition by checkpoint_ns order by max(checkpoint_id) desc) <= 2 as is_recent
            from checkpoints where thread_id = p_thread group by checkpoint_ns, metadata ->> 'agentkit_turn'
        ), needed (namespace, id, parent, channel_names, lacking) as (
            select checkpoint_ns, checkpoint_id, parent_checkpoint_id, null::text[], lacking_in_format_1(
                p_thread, checkpoint_ns, checkpoint,
                array(select jsonb_object_keys(metadata -> 'counters_since_delta_snapshot'))
            )
            from ends e, lateral (
                select parent_checkpoint_id, checkpoint, metadata from checkpoints
                where (thread_id, checkpoint_ns, checkpoint_id) = (p_thread, e.checkpoint_ns, e.checkpoint_id) limit 1
            ) c
            where is_recent and (
                checkpoint_ns !~ ':'
                or metadata #>> '{parents,""}' in (select checkpoint_id from ends where checkpoint_ns = '' and is_recent)
            )
            union
            select namespace, parent, parent_checkpoint_id, lacking,
                   lacking_in_format_1(p_thread, namespace, checkpoint, lacking)
            from needed, lateral (
                select * from checkpoints
                where (thread_id, checkpoint_ns, checkpoint_id) = (p_thread, namespace, parent) limit 1
            ) c
            where lacking <> '{}'
        ), wanted as materialized (
            select namespace, id, bool_or(channel_names is null) as is_whole, array_agg(name) as channel_names
            from needed left join unnest(channel_names) name on true group by namespace, id
        )
        select json_agg(json_build_object(
            'namespace', namespace, 'id', id, 'parent', parent_checkpoint_id,
            'checkpoint', (case when is_whole then checkpoint else checkpoint || jsonb_build_object('channel_values', (
                select coalesce(jsonb_object_agg(key, value), '{}') from jsonb_each(checkpoint -> 'channel_values')
                where key = any(channel_names)
            )) end)::text,
            'metadata', metadata::text,
            'blobs', array(
                select json_build_array(b.channel, b.type, replace(encode(b.blob, 'base64'), E'\n', ''))
                from jsonb_each_text(c.checkpoint -> 'channel_versions') v, checkpoint_blobs b
                where (b.thread_id, b.checkpoint_ns, b.channel, b.version) = (p_thread, namespace, v.key, v.value)
                  and b.type <> 'empty' and (is_whole or b.channel = any(channel_names))
            ),
            'writes', array(
                select json_build_array(task_id, task_path, idx, channel, type, replace(encode(blob, 'base64'), E'\n', ''))
                from checkpoint_writes w
                where (w.thread_id, w.checkpoint_ns, w.checkpoint_id) = (p_thread, namespace, id)
                  and (is_whole or channel = any(channel_names))
            )
        ))
        from wanted, lateral (
            select * from checkpoints where (thread_id, checkpoint_ns, checkpoint_id) = (p_thread, namespace, id) limit 1
        ) c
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
