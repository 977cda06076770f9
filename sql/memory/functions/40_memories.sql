-- Long-term memory. The caller folds case and accents out of "words", which Postgres could do only with an extension.
--
-- A search only picks candidates here, and agentkit/memory/search ranks them. It looks for parts of words in the content
-- itself, so there is no index of them that a server of format 1 could leave out of date.


-- What a writer does not know already. The content is left out, because a receipt keeps this.
create or replace function describe_memory(p_memory _memories) returns jsonb
language sql stable as $$
    select jsonb_build_object('id', p_memory.id, 'created_at', p_memory.created_at, 'updated_at', p_memory.updated_at)
$$;


-- Content that the actor already has is not added again.
-- Locks: the content, or two calls at once would each find it new.
create or replace function add_memory(p_owner text, p_change jsonb) returns jsonb
language plpgsql as $$
declare
    v_actor text := p_change ->> 'actor';
    v_content text := p_change ->> 'content';
    v_memory _memories;
begin
    perform pg_advisory_xact_lock(hashtextextended(v_content, 1));
    select * into v_memory from _memories where actor = v_actor and owner = p_owner and content = v_content limit 1;
    if not found then
        insert into _memories (owner, actor, content, words)
        values (p_owner, v_actor, v_content, to_tsvector('english', p_change ->> 'words'))
        returning * into v_memory;
    end if;
    return describe_memory(v_memory);
end $$;


-- Null if the actor has no such memory.
-- Locks: its row.
create or replace function update_memory(p_owner text, p_change jsonb) returns jsonb
language plpgsql as $$
declare
    v_result jsonb;
begin
    update _memories m
    set content = p_change ->> 'content', words = to_tsvector('english', p_change ->> 'words'),
        updated_at = clock_timestamp(), embedded_as_of = null, model = null, sketch = null, vector = null
    where id = (p_change ->> 'id')::uuid and actor = p_change ->> 'actor' and owner = p_owner
    returning describe_memory(m) into v_result;
    return v_result;
end $$;


-- Stores vectors, each only if its memory is as it was when it was read. One that is left out is made by a later search.
-- Locks: their rows, without waiting.
create or replace function embed_memories(p_owner text, p_change jsonb) returns void
language plpgsql as $$
declare
    v_new record;
begin
    for v_new in
        select * from jsonb_to_recordset(p_change -> 'vectors')
            as (id uuid, as_of timestamptz, model text, sketch text, vector text)
    loop
        update _memories
        set embedded_as_of = v_new.as_of, model = v_new.model::varbit, sketch = v_new.sketch::varbit,
            vector = decode(v_new.vector, 'base64')
        where id = (
            select id from _memories where id = v_new.id and owner = p_owner and updated_at = v_new.as_of
            for update skip locked
        );
    end loop;
end $$;


-- Returns whether the actor had it.
-- Locks: its row.
create or replace function delete_memory(p_owner text, p_change jsonb) returns jsonb
language plpgsql as $$
begin
    delete from _memories where id = (p_change ->> 'id')::uuid and actor = p_change ->> 'actor' and owner = p_owner;
    return to_jsonb(found);
end $$;


-- The actor's memories that may have one of the query's words: the best p_limit of those that full-text search matches,
-- and up to 10,000 or 4 MB in all. A question has words that its answer lacks, so any word may match.
-- Only the caller can fold text that is not ASCII, so all such text is a candidate.
create or replace function worded_memories(p_owner text, p_actor text, p_words text, p_limit bigint, p_clues jsonb)
returns json language plpgsql stable as $$
declare
    v_asked tsquery := replace(plainto_tsquery('english', p_words)::text, ' & ', ' | ');
    v_terms tsquery[] := array(select plainto_tsquery('english', jsonb_array_elements_text(p_clues -> 'terms')));
    v_pieces text[] := array(select '%' || jsonb_array_elements_text(p_clues -> 'pieces') || '%');
begin
    return coalesce(json_agg(memory), '[]') from (
        select id, content, created_at, updated_at, rank,
               array(select place - 1 from generate_subscripts(v_terms, 1) place where words @@ v_terms[place]) as terms
        from (
            select *, row_number() over best as place, sum(octet_length(content)) over best as bytes
            from (
                select id, content, created_at, updated_at, words,
                       case when words @@ v_asked then ts_rank(words, v_asked) end as rank,
                       lower(content collate "C") like any(v_pieces) as has_piece
                from _memories where actor = p_actor and owner = p_owner
                offset 0  -- or the two would be worked out again for each mention
            ) candidate
            where rank is not null or has_piece or content collate "C" ~ '[^\x01-\x7f]'
            window best as (order by rank desc nulls last, has_piece desc, updated_at desc rows unbounded preceding)
        ) placed
        where (place <= 10000 and bytes <= 4000000) or (rank is not null and (p_limit is null or place <= p_limit))
    ) memory;
end $$;


-- Whether a memory has a vector that a query's can be compared with. A server of format 1 changes the content and leaves
-- the vector. One model's sketches of the sample differ a little, with the hardware and the other texts of the call.
create or replace function is_embedded(p_memory _memories, p_model varbit, p_sketch varbit) returns boolean
language sql immutable as $$
    select case when p_memory.embedded_as_of = p_memory.updated_at and length(p_memory.sketch) = length(p_sketch)
        then bit_count(p_memory.model # p_model) <= length(p_model) / 8 else false end
$$;


-- The 256 whose sketches are nearest to the query's.
create or replace function near_memories(p_owner text, p_actor text, p_model varbit, p_sketch varbit) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(memory), '[]') from (
        select id, content, created_at, updated_at, replace(encode(vector, 'base64'), E'\n', '') as vector
        from (
            select * from _memories m where actor = p_actor and owner = p_owner and is_embedded(m, p_model, p_sketch)
            order by bit_count(sketch # p_sketch), updated_at desc limit 256
        ) nearest
    ) memory;
end $$;


-- The newest 256 that have no vector of this model.
create or replace function unembedded_memories(p_owner text, p_actor text, p_model varbit, p_sketch varbit) returns json
language plpgsql stable as $$
begin
    return coalesce(json_agg(memory), '[]') from (
        select id, content, created_at, updated_at from _memories m
        where actor = p_actor and owner = p_owner and not is_embedded(m, p_model, p_sketch)
        order by created_at desc limit 256
    ) memory;
end $$;


-- An actor's memories, newest first. With p_words and p_clues, the three kinds of candidates for a search.
-- Locks: none.
create or replace function read_memories(
    p_owner text, p_actor text, p_words text, p_limit bigint, p_clues jsonb default null
) returns json language plpgsql stable as $$
declare
    v_model varbit := (p_clues ->> 'model')::varbit;
    v_sketch varbit := (p_clues ->> 'sketch')::varbit;
begin
    if p_words is null then
        return coalesce(json_agg(memory), '[]') from (
            select id, actor, content, created_at, updated_at from _memories
            where actor = p_actor and owner = p_owner order by created_at desc limit p_limit
        ) memory;
    end if;
    return json_build_object(
        'worded', worded_memories(p_owner, p_actor, p_words, p_limit, p_clues),
        'near', case when v_model is null then '[]' else near_memories(p_owner, p_actor, v_model, v_sketch) end,
        'unembedded',
        case when v_model is null then '[]' else unembedded_memories(p_owner, p_actor, v_model, v_sketch) end
    );
end $$;
