-- Notices: the webhook or the on_finish call that follows an invocation's end.
--
-- Each is an invocation of a built-in agent, stored in one commit with the result that it reports. So it is retried,
-- recovered and shown like any other. It only names its subject, which purge keeps until the notice has ended.


-- What a request for a notice says beyond the usual. Notices start ahead of other work. Under the webhooks' cap,
-- receivers take turns in the place of owners. A host counts as 16 receivers, among which its paths are spread. So a slow
-- path seldom holds up another, and a slow host cannot take every place however many paths it has.
create or replace function notice_options(p_subject bigint, p_url text) returns jsonb
language sql stable as $$
    select jsonb_strip_nulls(jsonb_build_object(
        'subject', p_subject, 'priority', 2147483647, 'timeout', case when p_url is not null then 86400 end,
        'receiver', left(split_part(p_url, '/', 3), 300) || '/' || (hashtext(substring(p_url from '//[^/]*([^?]*)')) & 15)
    ))
$$;


-- The caller has stored these invocations' results, and holds their rows.
create or replace function send_notices(p_keys bigint[]) returns void
language plpgsql as $$
declare
    v_has_on_finish boolean := has_on_finish from _agent;
    v_notice record;
begin
    for v_notice in
        select q.key, i.id, i.owner, i.trace, kind.agent, kind.url
        from _queue q,
        lateral (select id, owner, trace, webhook from _invocations where key = q.key limit 1) i,
        lateral (
            select 'agentkit.webhook', i.webhook where i.webhook is not null
            union all
            select 'agentkit.on_finish', null where v_has_on_finish
        ) kind (agent, url)
        where q.key = any(p_keys) and (q.has_webhook or v_has_on_finish) and not q.agent ^@ 'agentkit.'
    loop
        perform enqueue_request(
            notice_options(v_notice.key, v_notice.url) || jsonb_strip_nulls(jsonb_build_object(
                'id', gen_random_uuid(), 'owner', v_notice.owner, 'agent', v_notice.agent, 'on_busy', 'enqueue',
                'input', json_strip_nulls(json_build_object('url', v_notice.url))::text,
                'metadata', jsonb_build_object('invocation_id', v_notice.id), 'trace', v_notice.trace
            )),
            null, null, false
        );
    end loop;
    if found then
        perform send_hint('ready');
    end if;
end $$;


-- The options for a retry of this invocation if it is a notice, and none otherwise.
create or replace function retried_notice(p_key bigint) returns jsonb
language plpgsql stable as $$
declare
    v_old _invocations := i from _invocations i where key = p_key;
begin
    if (v_old.agent ^@ 'agentkit.') is not true then
        return '{}';
    end if;
    return notice_options(
        -- A later invocation with that id is another one.
        (select key from invocation_by_id((v_old.metadata ->> 'invocation_id')::uuid, v_old.owner) where key + 0 < p_key),
        v_old.input ->> 'url'
    );
end $$;


-- Why a retry of this invocation is refused, if it is a notice: its subject is 'purged', or the same notice is 'pending'.
-- Notices are outside the queue's limits, so one at a time is their bound.
create or replace function why_not_resent(p_key bigint) returns text
language plpgsql stable as $$
declare
    v_options jsonb := retried_notice(p_key);
begin
    return case
        when v_options = '{}' then null
        when not v_options ? 'subject' then 'purged'
        when exists (
            select from _queue
            where subject = (v_options -> 'subject')::bigint
              and agent || '' = (select agent from _invocations where key = p_key)
        ) then 'pending'
    end;
end $$;


-- Keeps has_on_finish true to the live workers' code. It stays as it is while none runs, for those who cancel meanwhile.
-- Locks: the row of _agent, unless it is locked.
create or replace function record_on_finish() returns void
language plpgsql as $$
declare
    v_has_on_finish boolean := exists (
        select from _workers, unnest(duties)
        where agent = 'agentkit.on_finish' and heartbeat_at > now() - stale_after
    );
begin
    perform from _agent where has_on_finish <> v_has_on_finish for update skip locked;
    if found then
        update _agent set has_on_finish = v_has_on_finish;
    end if;
end $$;
