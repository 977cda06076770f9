-- The default comes second, so that the sessions which exist get none. A worker dates those later.
alter table _sessions add used_at timestamptz;
alter table _sessions alter used_at set default clock_timestamp();

alter table _interrupts
    add asked_at timestamptz not null default now(),
    add asked_by text,
    add owner text collate "C",
    add agent text collate "C" not null default '',
    add approver text,
    add is_handwritten boolean not null default false,
    add value json;
