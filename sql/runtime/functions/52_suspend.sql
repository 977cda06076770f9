-- Between attempts: an invocation that waits has no worker, but keeps its place and its session.


-- Ends an attempt in a wait: {waiting_for, awaited, last_letter}, or for a retry {retry_after}. If an awaited letter has
-- been delivered since the last that the attempt saw, it is ready again at once. The caller holds the row.
create or replace function suspend(p_key bigint, p_outcome jsonb) returns void
language plpgsql as $$
declare
    v_retry_at timestamptz := clock_timestamp() + make_interval(secs => (p_outcome ->> 'retry_after')::float8);
    v_waits jsonb := p_outcome -> 'waiting_for';
    v_awaited text[] := array(select jsonb_array_elements_text(p_outcome -> 'awaited'));
begin
    update _queue
    set state = 'waiting', worker = null, claim_token = null, heartbeat_at = null,
        -- It has got this far, so it is no longer suspected of crashing its workers.
        crashes = 0, convictions = 0, trial = null, trial_ends_at = null,
        holder = case when pin is null then '' else holder end
    where key = p_key;

    if v_retry_at is not null then
        update _queue
        set recovery_reason = 'retry', failures = failures + 1, wake_at = v_retry_at,
            waiting_for = jsonb_build_array(jsonb_build_object('kind', 'retry', 'name', null, 'until', v_retry_at))
        where key = p_key;
        return;
    end if;
    update _queue
    set last_suspended = attempt, waiting_for = v_waits, awaited = v_awaited,
        wake_at = (select min(until) from jsonb_to_recordset(v_waits) as (until timestamptz))
    where key = p_key;
    if exists (
        select from _letters where key = p_key and number > (p_outcome -> 'last_letter')::int and topic = any(v_awaited)
    ) then
        perform wake(array[p_key]);
    end if;
end $$;


-- Makes waiting invocations ready. Only a retry needs a recover handler. The caller holds the rows.
create or replace function wake(p_keys bigint[]) returns void
language plpgsql as $$
begin
    if cardinality(p_keys) > 0 then
        update _queue
        set state = 'ready', wake_at = clock_timestamp(), resume_at = case when awaited is null then now() end,
            waiting_for = null, awaited = null
        where key = any(p_keys);
        perform send_hint('ready');
    end if;
end $$;
