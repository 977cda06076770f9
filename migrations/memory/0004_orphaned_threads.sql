-- Format 1 left the checkpoints of a turn without a session for a later such turn to delete, even after a purge.
do $$
declare
    v_runtime text := left(current_schema(), -length('_memory'));
    v_table text;
begin
    if to_regclass('checkpoint_writes') is not null then
        foreach v_table in array array['checkpoint_blobs', 'checkpoints', 'checkpoint_writes'] loop
            execute format(
                'delete from %I where thread_id > %L and thread_id < %L and not exists ('
                '    select from %I._queue where key = substring(thread_id from %L)::bigint)',
                v_table, 'turn', 'turo', v_runtime, '^turn:([0-9]+):'
            );
        end loop;
    end if;
end $$;
