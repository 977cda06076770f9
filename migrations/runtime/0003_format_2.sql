-- The tables that users' transactions touch come first, so that a try which fails has held up as little as possible.
alter table _agent add checksum text;
drop trigger if exists _results_report_outcome on _results;
alter table _workers
    add format int not null default 1,
    add application text,
    add max_crashes int,
    add backend int,
    add partly_released boolean not null default false;
alter index _queue_interrupted rename to _queue_recoveries;
