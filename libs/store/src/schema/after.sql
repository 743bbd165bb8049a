-- Runs after the files in schema/. It drops the functions that those no longer define, and checks the others.

SET LOCAL check_function_bodies = on;

DO $$
DECLARE
  unused regprocedure;
BEGIN
  FOR unused IN SELECT name FROM own_routines WHERE 'application_name=unused' = ANY (proconfig) LOOP
    EXECUTE format('DROP ROUTINE %s', unused);
  END LOOP;
  PERFORM fmgr_sql_validator(name) FROM own_routines JOIN pg_language l ON l.oid = prolang WHERE lanname = 'sql';
END $$;

DROP VIEW own_relations, own_routines;
