-- What the public functions refuse. These are the limits that the HTTP API holds in Python.


create or replace function require(p_holds boolean, p_message text) returns void
language plpgsql as $$
begin
    if p_holds is not true then
        raise invalid_parameter_value using message = p_message;
    end if;
end $$;


create or replace function standing_of(p_id uuid, p_owner text, out p_key bigint, out p_status text)
language plpgsql as $$
begin
    p_key := (select key from invocation_by_id(p_id, p_owner));
    p_status := (select status from _standings where key = p_key);
    if p_status is null then
        raise no_data_found using
            message = format('NOT_FOUND: there is no invocation with the id %s and the owner %L', p_id, p_owner);
    end if;
end $$;


-- Whether valid JSON, given without its strings, has a container inside 200 others.
create or replace function nests_too_deep(p_skeleton text) returns boolean
language plpgsql immutable as $$
declare
    v_brackets text := translate(regexp_replace(p_skeleton, '[^][{}]+', '', 'g'), '{}', '[]');
begin
    return length(v_brackets) > 400 and replace(v_brackets, '][', '],[')::jsonb @? 'strict $.**{200}';
end $$;


-- Raises numeric_value_out_of_range if valid JSON, given without its strings, has a number that Python would refuse
-- or read as infinity, or that would make the views raise.
create or replace function check_numbers(p_skeleton text) returns void
language plpgsql immutable as $$
declare
    v_number text;
begin
    if p_skeleton ~ '[0-9]{100}|[0-9][eE][-+]?[0-9]{3}' then
        for v_number in select (regexp_matches(p_skeleton, '[0-9][-+.0-9eE]*', 'g'))[1] loop
            if v_number ~ '[.eE]' then
                perform v_number::float8, v_number::numeric;
            elsif length(v_number) > 4300 then
                raise numeric_value_out_of_range;
            end if;
        end loop;
    end if;
end $$;


-- This must come before any cast: a caller's own type could bring a cast that would run with our rights.
create or replace function require_json_type(p_type regtype, p_what text) returns void
language plpgsql as $$
begin
    perform require(
        p_type = any('{json, jsonb, text, varchar}'::regtype[]),
        p_what || ' must be json, jsonb or JSON text; convert other values with to_json()'
    );
end $$;


-- JSON text as it is stored, or an error that says what is wrong with it.
create or replace function checked_input(p_text text, p_what text default 'input') returns json
language plpgsql as $$
declare
    v_max_bytes int := (select max_payload_bytes from _agent);
    v_input json;
    v_skeleton text;
    v_reason text;
begin
    perform require(p_text is not null, p_what || ' must not be NULL; JSON''s null is written ''null''');
    perform require(
        octet_length(p_text) <= v_max_bytes,
        format('%s is %s bytes of JSON, more than max_payload_bytes (%s)', p_what, octet_length(p_text), v_max_bytes)
    );
    v_input := ltrim(p_text, chr(65279));  -- a byte-order mark
    v_skeleton := regexp_replace(replace(replace(p_text, '\\', ''), '\"', ''), '"[^"]*"', '', 'g');
    if nests_too_deep(v_skeleton) then
        raise statement_too_complex;  -- as the parser does for what is far deeper
    end if;
    perform check_numbers(v_skeleton);
    return v_input;
exception
    when invalid_text_representation then
        get stacked diagnostics v_reason = pg_exception_detail;
        raise invalid_parameter_value using
            message = p_what || ' is not valid JSON', detail = v_reason,
            hint = 'To pass text as a JSON string, write to_json(''your text''::text).';
    when statement_too_complex then
        raise invalid_parameter_value using message = p_what || ' is nested more than 200 levels deep';
    when numeric_value_out_of_range then
        raise invalid_parameter_value using
            message = p_what || ' has a number out of range',
            detail = 'An integer may have 4300 digits. Any other number must fit double precision.';
end $$;


create or replace function check_metadata(p_metadata jsonb) returns void
language plpgsql as $$
begin
    perform require(jsonb_typeof(p_metadata) = 'object', 'metadata must be a JSON object');
    perform require(count(*) <= 32, 'metadata must have at most 32 keys'),
            require(count(*) filter (where length(key) not between 1 and 64) = 0,
                    'metadata keys must have 1 to 64 characters'),
            require(count(*) filter (where jsonb_typeof(value) <> 'string' or length(value #>> '{}') > 512) = 0,
                    'metadata values must be strings of at most 512 characters')
    from jsonb_each(p_metadata);
end $$;
