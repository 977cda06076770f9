-- Long-term memory. The caller folds case and accents out of "words", which Postgres could do only with an extension.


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
        updated_at = clock_timestamp()
    where id = (p_change ->> 'id')::uuid and actor = p_change ->> 'actor' and owner = p_owner
    returning describe_memory(m) into v_result;
    return v_result;
end $$;


-- Returns whether the actor had it.
-- Locks: its row.
create or replace function delete_memory(p_owner text, p_change jsonb) returns jsonb
language plpgsql as $$
begin
    delete from _memories where id = (p_change ->> 'id')::uuid and actor = p_change ->> 'actor' and owner = p_owner;
    return to_jsonb(found);
end $$;


-- An actor's memories, newest first. With p_words, those that share one of them, best first: a question has words that
-- its answer lacks, so any word may match, and more of them rank higher.
-- Locks: none.
create or replace function read_memories(p_owner text, p_actor text, p_words text, p_limit bigint) returns json
language plpgsql stable as $$
declare
    v_asked tsquery := replace(plainto_tsquery('english', p_words)::text, ' & ', ' | ');
begin
    if p_words is null then
        return coalesce(json_agg(memory), '[]') from (
            select id, actor, content, created_at, updated_at from _memories
            where actor = p_actor and owner = p_owner order by created_at desc limit p_limit
        ) memory;
    end if;
    return coalesce(json_agg(memory), '[]') from (
        select id, actor, content, created_at, updated_at from _memories
        where actor = p_actor and owner = p_owner and words @@ v_asked
        order by ts_rank(words, v_asked) desc, updated_at desc limit p_limit
    ) memory;
end $$;
