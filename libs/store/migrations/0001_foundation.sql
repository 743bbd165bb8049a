-- The two helpers that every table and entry point goes through, the roster and the audit log.
-- What runs often is PL/pgSQL, even if it is one query: Postgres plans an SQL function anew at every call.

-- Revoking this per schema would do nothing.
ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON ROUTINES FROM PUBLIC;

-- FORCE binds the owner too, and so its definer functions and migrations: it gets a policy of its own.
CREATE PROCEDURE secure(name regclass) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', name);
  EXECUTE format('CREATE POLICY owner ON %s TO CURRENT_USER USING (true)', name);
END $$;

-- Makes a function an entry point. With pg_temp last, no temporary table can shadow a real one.
-- CREATE OR REPLACE undoes all but the grant, so call this again after it.
CREATE PROCEDURE expose(name regproc, VARIADIC roles regrole[]) LANGUAGE plpgsql AS $$
BEGIN
  EXECUTE format('ALTER FUNCTION %s SECURITY DEFINER SET search_path = public, pg_temp', name);
  EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', name, array_to_string(roles, ', '));
END $$;

CALL secure('_sqlx_migrations');

CREATE FUNCTION schema_version() RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT max(version) FROM _sqlx_migrations WHERE success
$$;
CALL expose('schema_version', 'hangar_app', 'hangar_gateway', 'hangar_operator', 'hangar_retention');

-- Refusals are values: an exception would roll back their audit rows.
CREATE FUNCTION cause(reason text, message text) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT AS $$
  SELECT jsonb_build_object('reason', reason, 'message', message)
$$;

-- Both read as a Rust Result.
CREATE FUNCTION ok(value jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_build_object('Ok', value)
$$;
CREATE FUNCTION refused(cause jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT jsonb_build_object('Err', cause)
$$;

-- Someone who leaves the roster keeps their row, which records and dispatches refer to.
CREATE TABLE people (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  email text NOT NULL UNIQUE,
  -- What the chart's values last said, so that an upgrade applies only what changed in them.
  chart_role text,
  -- From the chart or an admin, whichever spoke last.
  given_role text CHECK (given_role IN ('admin', 'member')),
  -- Both from the identity provider, as of the last sign-in.
  group_role text CHECK (group_role IN ('admin', 'member')),
  groups text[] NOT NULL DEFAULT '{}',
  -- An admin removed them, and no group brings them back.
  banned boolean NOT NULL DEFAULT false,
  -- The higher of the two. Null for someone off the roster.
  role text GENERATED ALWAYS AS (CASE WHEN NOT banned THEN least(given_role, group_role) END) STORED
);
CALL secure('people');

CREATE FUNCTION email_of(person uuid) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT email FROM people WHERE id = person
); END $$;

CREATE FUNCTION on_roster(address text) RETURNS uuid LANGUAGE sql STABLE AS $$
  SELECT id FROM people WHERE email = address AND role IS NOT NULL
$$;

-- Taken before any other lock. A removal then either comes first, or waits and ends what was made meanwhile.
CREATE FUNCTION hold_person(person uuid) RETURNS void LANGUAGE sql AS $$
  SELECT FROM people WHERE id = person FOR SHARE
$$;

CREATE FUNCTION is_admin(person uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT EXISTS (SELECT FROM people WHERE id = person AND role = 'admin')
); END $$;

CREATE FUNCTION off_roster(address text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotOnRoster', format('%s is not on this install''s roster; an admin can add them', address))
$$;

-- It copies what it names and has no foreign keys, so that it outlives everything else.
CREATE TABLE audit_log (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  at timestamptz NOT NULL DEFAULT now(),
  action text NOT NULL,
  person text,
  repository text,
  repository_identity text,
  branch text,
  session_id uuid,
  sandbox_id uuid,
  dispatch_id uuid,
  asked_by text,
  ref text,
  old_commit text,
  -- In byte order, so that a commit can be found by its first digits.
  new_commit text COLLATE "C",
  detail jsonb NOT NULL DEFAULT '{}'
);
CREATE INDEX ON audit_log (new_commit) WHERE new_commit IS NOT NULL;
CREATE INDEX ON audit_log (action, id);
CREATE INDEX ON audit_log (person, id);
CREATE INDEX ON audit_log (branch, id);
CREATE INDEX ON audit_log (session_id, id);
CREATE INDEX ON audit_log (dispatch_id, id);
CALL secure('audit_log');

-- The notice reaches the calling service, which logs it.
CREATE FUNCTION log_audit_row() RETURNS trigger LANGUAGE plpgsql SET client_min_messages = notice AS $$
BEGIN
  RAISE NOTICE 'audit %', jsonb_strip_nulls(to_jsonb(NEW));
  RETURN NULL;
END $$;
CREATE TRIGGER log AFTER INSERT ON audit_log FOR EACH ROW EXECUTE FUNCTION log_audit_row();
