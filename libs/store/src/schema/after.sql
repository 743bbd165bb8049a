-- Runs after the files in schema/. It checks the bodies of the functions that are written in SQL.

SET LOCAL check_function_bodies = on;

SELECT fmgr_sql_validator(name) FROM own_routines JOIN pg_language l ON l.oid = prolang
WHERE lanname = 'sql' AND proname = ANY (string_to_array(current_setting('hangar.defined'), ' '));

DROP VIEW own_relations, own_routines;
