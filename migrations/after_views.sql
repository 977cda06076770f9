-- Replacing a view drops options that an administrator has set, such as security_barrier. They are put back.
do $$
declare
    v_view record;
begin
    for v_view in
        select key as name, (select string_agg(option, ', ') from json_array_elements_text(value) option) as options
        from json_each(current_setting('agentkit.view_options')::json)
        where to_regclass(quote_ident(key)) is not null
    loop
        execute format('alter view %I set (%s)', v_view.name, v_view.options);
    end loop;
end $$;

-- Servers may run as a role that does not own the schema. Such a role, known by its right to update a private table,
-- is given what is new and private. It would otherwise stop working at this commit.
do $$
declare
    v_schema oid := (select oid from pg_namespace where nspname = current_schema());
    v_role regrole;
    v_grant text;
begin
    for v_role in
        select distinct grantee from pg_class, aclexplode(relacl)
        where relnamespace = v_schema and relkind = 'r' and relname ^@ '_'
          and privilege_type = 'UPDATE' and grantee not in (0, relowner)
    loop
        for v_grant in
            select format('execute on function %s', oid::regprocedure) from pg_proc
            where pronamespace = v_schema and oid <> all(current_setting('agentkit.functions')::oid[])
            union all
            select format(
                case relkind
                    when 'S' then 'usage on sequence %s' when 'v' then 'select on %s'
                    else 'select, insert, update, delete on %s'
                end,
                oid::regclass
            )
            from pg_class
            where relnamespace = v_schema and relkind in ('r', 'v', 'S') and relname ^@ '_'
              and pg_has_role(relowner, 'usage') and not exists (select from aclexplode(relacl) where grantee = v_role)
        loop
            execute format('grant %s to %s', v_grant, v_role);
        end loop;
    end loop;
end $$;
