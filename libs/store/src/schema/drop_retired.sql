-- Drops the functions in retired.txt. This runs after the migration has committed. A call that was waiting for the
-- migration's locks continues in its old body, which may use such a function, so the transactions that are open now get
-- up to 30 seconds to end.

DO $$
DECLARE
  retired CONSTANT regprocedure[] := ARRAY(SELECT oid FROM pg_proc
    WHERE pronamespace = 'public'::regnamespace AND proowner = (SELECT relowner FROM pg_class WHERE oid = 'people'::regclass)
      AND proname = ANY (string_to_array(current_setting('hangar.retired'), ' ')));
  open_transactions CONSTANT text[] := ARRAY(SELECT virtualtransaction FROM pg_locks
    WHERE locktype = 'relation' AND pid <> pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
  routine regprocedure;
BEGIN
  FOR attempt IN 1..300 LOOP
    EXIT WHEN retired = '{}' OR NOT EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY (open_transactions));
    PERFORM pg_sleep(0.1);
  END LOOP;
  FOREACH routine IN ARRAY retired LOOP
    BEGIN
      EXECUTE format('DROP ROUTINE %s', routine);
    EXCEPTION WHEN dependent_objects_still_exist THEN
      RAISE WARNING 'keeping the retired function %, since another object depends on it', routine;
    END;
  END LOOP;
END $$;
