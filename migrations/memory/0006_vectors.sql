alter table _memories
    add embedded_as_of timestamptz,
    add model bit varying,
    add sketch bit varying,
    add vector bytea;
