-- Runs before the files in schema/. It clears away what those files are about to state again, so that whatever
-- they no longer state is gone afterwards.

-- Topics may call each other's functions in any order. after.sql checks the bodies.
SET LOCAL check_function_bodies = off;

-- A function is Hangar's only if this build defines it or has retired it. Any other is an administrator's, even if it
-- has the same owner.
CREATE TEMPORARY VIEW own_routines AS
  SELECT oid::regprocedure AS name, proname, prolang FROM pg_proc
  WHERE pronamespace = 'public'::regnamespace AND proowner = (SELECT relowner FROM pg_class WHERE oid = 'people'::regclass)
    AND proname = ANY (string_to_array(current_setting('hangar.defined') || ' ' || current_setting('hangar.retired'), ' '));
CREATE TEMPORARY VIEW own_relations AS
  SELECT oid::regclass AS name, relkind FROM pg_class
  WHERE relnamespace = 'public'::regnamespace AND relowner = (SELECT relowner FROM pg_class WHERE oid = 'people'::regclass)
    AND relkind IN ('r', 'v')
    AND oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'e');

DO $$
DECLARE
  services CONSTANT regrole[] := '{hangar_app, hangar_gateway, hangar_operator, hangar_retention}';
  relations CONSTANT text := (SELECT string_agg(name::text, ', ' ORDER BY relkind DESC, name) FROM own_relations);
  statement text;
BEGIN
  -- Taking every lock at the start makes a timeout cheap, and nothing later has to wait while it blocks others.
  EXECUTE format('LOCK TABLE %s', relations);
  EXECUTE format('REVOKE ALL ON %s FROM %s', relations, array_to_string(services, ', '));
  FOR statement IN
    SELECT format('DROP POLICY %I ON %s', polname, name)
    FROM pg_policy JOIN own_relations ON name = polrelid WHERE polroles::regrole[] && services
    UNION ALL
    SELECT format('DROP TRIGGER %I ON %s', tgname, tgrelid::regclass) FROM pg_trigger JOIN own_routines ON name = tgfoid
    UNION ALL
    -- Functions are replaced and not dropped, since running services have calls in flight.
    SELECT format('REVOKE ALL ON ROUTINE %s FROM %s', name, array_to_string(services, ', ')) FROM own_routines
  LOOP
    EXECUTE statement;
  END LOOP;
END $$;
