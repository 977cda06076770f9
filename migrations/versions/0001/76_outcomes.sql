-- How /metrics counts each failure and cancellation once, whichever function of whichever worker decides it.


-- Tells the caller, in a notice, the status of a result that it is about to commit. A completion needs none: it only
-- ever comes from finish_attempts(), which returns it.
create or replace function report_outcome() returns trigger
language plpgsql as $$
begin
    -- Locks are still held, so hang up on a worker that has stopped reading, as describe_attempts() does.
    perform set_config('tcp_user_timeout', '4s', true);
    raise info using errcode = 'AKEND', message = new.status;
    return null;
end $$;

-- Deferred, because a notice raised inside a statement carries that statement's whole text.
drop trigger if exists _results_report_outcome on _results;
create constraint trigger _results_report_outcome after insert on _results
initially deferred
for each row when (new.status <> 'completed') execute function report_outcome();
