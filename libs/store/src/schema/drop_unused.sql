-- Drops the functions that schema/ no longer defines, which before.sql has marked. This runs after the migration has
-- committed. A call that was waiting for the migration's locks continues in its old body, which may use such a
-- function, so the transactions that are open now get up to 30 seconds to end.

DO $$
DECLARE
  unused CONSTANT text := (SELECT string_agg(oid::regprocedure::text, ', ') FROM pg_proc
    WHERE pg_get_userbyid(proowner) = current_user AND 'application_name=unused' = ANY (proconfig));
  open_transactions CONSTANT text[] := ARRAY(SELECT virtualtransaction FROM pg_locks
    WHERE locktype = 'relation' AND pid <> pg_backend_pid()
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database()));
BEGIN
  IF unused IS NULL THEN
    RETURN;
  END IF;
  FOR attempt IN 1..300 LOOP
    EXIT WHEN NOT EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY (open_transactions));
    PERFORM pg_sleep(0.1);
  END LOOP;
  EXECUTE format('DROP ROUTINE %s', unused);
END $$;
