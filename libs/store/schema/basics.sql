-- Helpers that every other topic uses.

-- Turns on row-level security for a table. FORCE applies it to the table's owner too, and so to migrations and SECURITY
-- DEFINER functions. The owner therefore gets a policy that allows every row.
CREATE OR REPLACE PROCEDURE secure(name regclass) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', name);
  EXECUTE format('CREATE POLICY owner ON %s TO CURRENT_USER USING (true)', name);
END $$;

-- Lets the roles call a function, which then runs with the owner's rights. Name an overloaded function with its
-- argument types, as in 'f(uuid, text)'. With pg_temp last in the path, no temporary table can shadow a real one.
CREATE OR REPLACE PROCEDURE expose(name text, VARIADIC roles regrole[]) LANGUAGE plpgsql AS $$
DECLARE
  signature regprocedure;
BEGIN
  IF name LIKE '%(%' THEN
    signature := name::regprocedure;
  ELSE
    signature := name::regproc;
  END IF;
  EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = public, pg_temp', signature);
  EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', signature, array_to_string(roles, ', '));
END $$;

CREATE OR REPLACE FUNCTION schema_version() RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT max(version) FROM _sqlx_migrations WHERE success
$$;
CALL expose('schema_version', 'hangar_app', 'hangar_gateway', 'hangar_operator', 'hangar_retention');

-- Builds a cause, which says why something was refused or has ended. Functions return a refusal instead of raising it,
-- because an exception would roll back the refusal's audit row.
CREATE OR REPLACE FUNCTION cause(reason text, message text) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT AS $$
  SELECT jsonb_build_object('reason', reason, 'message', message)
$$;

-- `ok` and `refused` build JSON that Rust deserializes as a `Result`.
CREATE OR REPLACE FUNCTION ok(value jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_build_object('Ok', value)
$$;

CREATE OR REPLACE FUNCTION refused(cause jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_build_object('Err', cause)
$$;

CREATE OR REPLACE FUNCTION no_such(what text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotFound', format('there is no such %s', what))
$$;

CREATE OR REPLACE FUNCTION seconds_since(at timestamptz) RETURNS bigint LANGUAGE plpgsql STABLE STRICT AS $$ BEGIN RETURN (
  SELECT greatest(0, extract(epoch FROM now() - at))::bigint
); END $$;

-- Returns the name of the Kubernetes resource for a session, job or dispatch that did not start as a resource.
CREATE OR REPLACE FUNCTION web_name(id uuid) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT 'web-' || left(id::text, 8) || right(id::text, 8)
$$;

-- Takes a repository's lock until the transaction ends. No unique index can detect that the branch `a` collides with
-- `a/b`, so branch checks and writes are serialized per repository.
-- To avoid deadlocks, take locks in this order: roster, repository, session, room.
CREATE OR REPLACE FUNCTION lock_repository(identity text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  IF current_setting('transaction_isolation') <> 'read committed' THEN
    RAISE 'Hangar needs READ COMMITTED transactions, to see what the last holder of a lock wrote';
  END IF;
  PERFORM pg_advisory_xact_lock(hashtextextended(identity, 0));
END $$;
