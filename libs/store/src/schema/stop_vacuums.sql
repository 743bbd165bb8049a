-- Postgres cancels an autovacuum only for a lock request that has waited a second, which the migration's exclusive
-- locks never do. This weaker lock can wait that long, since it blocks no reads or writes.

DO $$
DECLARE
  usual_timeout CONSTANT text := current_setting('lock_timeout');
  own_table regclass;
BEGIN
  SET LOCAL lock_timeout = '5s';
  FOR own_table IN SELECT oid FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r'
    AND relowner = (SELECT relowner FROM pg_class WHERE oid = to_regclass('people'))
  LOOP
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', own_table);
  END LOOP;
  PERFORM set_config('lock_timeout', usual_timeout, true);
END $$;
