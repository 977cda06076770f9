alter table _queue
    add convictions int not null default 0,
    add lone_crashes int not null default 0,
    add trial interval,
    add trial_ends_at timestamptz;
