-- A public view, like those in 20_public.sql.


-- A handler may emit events of this type for purposes of its own. Only those in the shape that Reply gives them count.
create or replace view usage as
select i.id as invocation_id, i.owner, i.session_id, i.agent, e.id as event_id, e.attempt,
       call ->> 'model' as model,
       (call -> 'input_tokens')::bigint as input_tokens,
       (call -> 'output_tokens')::bigint as output_tokens,
       (call -> 'cached_tokens')::bigint as cached_tokens,
       (call -> 'reasoning_tokens')::bigint as reasoning_tokens,
       e.created_at
from _events e
join _invocations i using (key),
lateral (
    select case when e.data::text !~* '\\u(0000|d[89a-f])' then e.data::jsonb end offset 0
) parsed (call)
where e.type = 'usage' and call @? 'strict $ ? (
    @.model.type() == "string" && @.input_tokens.abs() < 1e18 && @.output_tokens.abs() < 1e18
    && @.cached_tokens.abs() < 1e18 && @.reasoning_tokens.abs() < 1e18
)';

comment on view usage is 'One row for each call to a model, those of failed turns too. It goes with its invocation.';
comment on column usage.invocation_id is 'The invocation''s id, which is unique within its owner.';
comment on column usage.owner is 'Who called; empty unless the server tells callers apart.';
comment on column usage.session_id is 'The invocation''s session, if it has one.';
comment on column usage.agent is 'The agent that ran it; null for the application''s own handlers.';
comment on column usage.event_id is 'The id of the event that recorded the call.';
comment on column usage.attempt is 'The attempt that made the call.';
comment on column usage.model is 'As the provider or the handler named it.';
comment on column usage.input_tokens is 'Those that were cached included.';
comment on column usage.output_tokens is 'Those of reasoning included.';
comment on column usage.cached_tokens is 'How many of the input tokens the provider had cached.';
comment on column usage.reasoning_tokens is 'How many of the output tokens were reasoning.';
comment on column usage.created_at is 'When it was recorded.';
