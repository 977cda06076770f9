-- The public views. Their names and columns are a promise.


-- jsonb refuses NUL and lone surrogates, so they are replaced as in the agent's other views.
create or replace view transcripts as
select s.owner, s.session_id, i.position,
       replace(regexp_replace(regexp_replace(
           replace(i.item::text, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as item,
       i.created_at
from _sessions s join _items i on i.session = s.key;

comment on view transcripts is 'The items of each session. Within a session, position gives their order.';

create or replace view memories as select id, owner, actor, content, created_at, updated_at from _memories;

comment on view memories is 'Long-term memory, for each actor of each owner.';


create or replace view interrupts as
select s.owner, s.session_id, i.id,
       replace(regexp_replace(regexp_replace(
           replace(i.value::text, '\\', '\u005c'),
           '\\u(d[89ab]..)\\u(d[c-f]..)', '\\P\1\\P\2', 'gi'),
           '\\u(?:0000|d[89a-f]..)', '\\ufffd', 'gi'),
           '\P', '\u'
       )::jsonb as value,
       nullif(split_part(i.asked_by, ':', 2), '')::uuid as invocation_id, nullif(i.agent, '') as agent, i.approver,
       i.asked_at as created_at
from _sessions s join _interrupts i on i.session = s.key
where i.answered_by is null;

comment on view interrupts is 'The questions that wait for an answer.';
