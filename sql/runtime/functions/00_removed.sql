-- Functions that earlier formats had. Postgres also needs one dropped before its result or an argument's name changes.

drop function if exists enqueue_by_policy(jsonb);
drop function if exists open_attempts(_queue[]);
drop function if exists report_outcome();
drop function if exists request_hash(json, text);
drop function if exists work_is_waiting(text);
