-- Who is on the roster, and how they prove who they are.

CREATE TABLE sign_ins (
  token_hash bytea PRIMARY KEY,
  person_id uuid NOT NULL REFERENCES people,
  expires_at timestamptz NOT NULL
);
CREATE INDEX ON sign_ins (expires_at);
CREATE INDEX ON sign_ins (person_id);
CALL secure('sign_ins');

CREATE TABLE personal_tokens (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  position bigint GENERATED ALWAYS AS IDENTITY,
  token_hash bytea NOT NULL UNIQUE,
  person_id uuid NOT NULL REFERENCES people,
  name text NOT NULL,
  created_at timestamptz NOT NULL DEFAULT now(),
  expires_at timestamptz NOT NULL,
  last_used_at timestamptz
);
CREATE INDEX ON personal_tokens (person_id, position);
CALL secure('personal_tokens');
CREATE POLICY own ON personal_tokens FOR SELECT TO hangar_app USING (person_id = (SELECT current_person()));
GRANT SELECT (id, position, name, created_at, expires_at, last_used_at) ON personal_tokens TO hangar_app;

CREATE VIEW api_tokens WITH (security_invoker) AS
  SELECT id, position, name, created_at, expires_at, last_used_at FROM personal_tokens;
CREATE VIEW api_roster WITH (security_invoker) AS
  SELECT email, role, given_role, group_role FROM people WHERE role IS NOT NULL;
GRANT SELECT ON api_tokens, api_roster TO hangar_app;

CREATE FUNCTION on_token_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM wake_streams(OLD.person_id);
  RETURN NULL;
END $$;
CREATE TRIGGER wake AFTER DELETE ON sign_ins FOR EACH ROW EXECUTE FUNCTION on_token_ended();
CREATE TRIGGER wake AFTER DELETE ON personal_tokens FOR EACH ROW EXECUTE FUNCTION on_token_ended();

-- Not current_person, since an admin who removes themselves is no longer that.
CREATE FUNCTION audit_person(action text, detail jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, detail)
  VALUES (action, email_of(nullif(current_setting('app.user_id', true), '')::uuid), detail)
$$;

CREATE FUNCTION lock_roster() RETURNS void LANGUAGE sql AS $$
  SELECT lock_repository('the roster')
$$;

CREATE FUNCTION see_off(gone people) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  room uuid;
BEGIN
  DELETE FROM sign_ins WHERE person_id = gone.id;
  DELETE FROM personal_tokens WHERE person_id = gone.id;
  -- All before any room, which several jobs can share.
  PERFORM FROM sessions WHERE person_id = gone.id AND state = 'open' ORDER BY id FOR NO KEY UPDATE;
  PERFORM close_session(id, NULL, off_roster(gone.email)) FROM sessions WHERE person_id = gone.id AND state = 'open';
  PERFORM revoke_companion(id) FROM companions WHERE person_id = gone.id AND revoked_at IS NULL;
  PERFORM cancel_dispatch(id) FROM dispatches WHERE person_id = gone.id AND finished_at IS NULL;
  FOR room IN SELECT room_id FROM room_members WHERE person_id = gone.id LOOP
    PERFORM tell(room, format('%s is no longer on the roster.', gone.email));
    DELETE FROM room_members WHERE room_id = room AND person_id = gone.id;
    -- An owner if there is one, and otherwise the member of longest standing becomes one.
    UPDATE room_members SET role = 'owner' WHERE room_id = room AND person_id = (
      SELECT person_id FROM room_members WHERE room_id = room ORDER BY role = 'owner' DESC, joined_at LIMIT 1);
  END LOOP;
  -- Last, since a message locks its room before its author's presence.
  DELETE FROM presence WHERE person_id = gone.id;
END $$;

-- However the roster changes, it is audited, and whoever leaves it loses everything at once.
CREATE FUNCTION on_person() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NEW.role IS NULL AND OLD.role IS NOT NULL THEN
    PERFORM audit_person('roster.removed', jsonb_build_object('email', NEW.email));
    PERFORM see_off(NEW);
  ELSIF NEW.role IS NOT NULL AND (NEW.role, NEW.groups) IS DISTINCT FROM (OLD.role, OLD.groups) THEN
    PERFORM audit_person('roster.set', jsonb_build_object('email', NEW.email, 'role', NEW.role, 'groups', NEW.groups));
    PERFORM wake_streams(NEW.id);
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON people FOR EACH ROW EXECUTE FUNCTION on_person();

-- Applies what changed in the chart's values, so an upgrade undoes nothing that an admin did.
-- An install with no admin left gets the chart's admins back.
CREATE FUNCTION sync_roster(admins text[], members text[]) RETURNS void LANGUAGE sql AS $$
  SELECT lock_roster();
  UPDATE people SET chart_role = NULL, given_role = NULL, group_role = NULL
  WHERE chart_role IS NOT NULL AND email <> ALL (admins || members);
  INSERT INTO people AS p (email, chart_role, given_role)
  SELECT DISTINCT email, listed, listed FROM unnest(admins || members) email,
    LATERAL (SELECT CASE WHEN email = ANY (admins) THEN 'admin' ELSE 'member' END) chart(listed)
  ON CONFLICT (email) DO UPDATE SET chart_role = excluded.chart_role, given_role = excluded.given_role, banned = false
  WHERE p.chart_role IS DISTINCT FROM excluded.chart_role;
  UPDATE people SET given_role = 'admin', banned = false
  WHERE chart_role = 'admin' AND NOT EXISTS (SELECT FROM people WHERE role = 'admin');
$$;

-- A null role removes.
CREATE FUNCTION app_set_role(address text, wanted text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  p people;
BEGIN
  PERFORM lock_roster();
  SELECT * INTO p FROM people WHERE email = address;
  IF NOT current_is_admin() THEN
    RETURN cause('NotAnAdmin', 'only an admin may change the roster');
  ELSIF wanted IS NULL AND p.role IS NULL THEN
    RETURN no_such('person on the roster');
  ELSIF wanted IS DISTINCT FROM 'admin' AND NOT EXISTS (SELECT FROM people WHERE role = 'admin' AND email <> address) THEN
    RETURN cause('LastAdmin', format('%s is the last admin; make someone else one first', address));
  ELSIF wanted = 'member' AND p.role = 'admin' AND p.group_role = 'admin' THEN
    RETURN cause('AdminByGroup', format('%s is an admin through a group; change that at the identity provider', address));
  END IF;
  INSERT INTO people AS was (email, given_role) VALUES (address, wanted)
  ON CONFLICT (email) DO UPDATE SET given_role = wanted, banned = wanted IS NULL,
    group_role = CASE WHEN wanted IS NOT NULL THEN was.group_role END;
  RETURN NULL;
END $$;
CALL expose('app_set_role', 'hangar_app');

-- What the identity provider has just said of someone. A stranger whom no group admits leaves no row.
CREATE FUNCTION app_note_groups(address text, their_groups text[], earned text) RETURNS void LANGUAGE sql AS $$
  SELECT lock_roster();
  INSERT INTO people AS p (email, groups, group_role) SELECT address, their_groups, earned
  WHERE earned IS NOT NULL OR EXISTS (SELECT FROM people WHERE email = address)
  ON CONFLICT (email) DO UPDATE SET groups = their_groups, group_role = CASE WHEN NOT p.banned THEN earned END;
$$;
CALL expose('app_note_groups', 'hangar_app');

-- The row lock makes a removal either wait for the new token and end it, or come first and prevent it.
CREATE FUNCTION app_sign_in(address text, token bytea, lifetime_seconds bigint) RETURNS jsonb LANGUAGE sql AS $$
  INSERT INTO sign_ins SELECT token, id, now() + lifetime_seconds * interval '1 second'
  FROM people WHERE email = address AND role IS NOT NULL FOR SHARE;
  DELETE FROM sign_ins WHERE token_hash IN (SELECT token_hash FROM sign_ins WHERE expires_at < now() FOR UPDATE SKIP LOCKED);
  SELECT off_roster(address) WHERE on_roster(address) IS NULL;
$$;
CALL expose('app_sign_in', 'hangar_app');

CREATE FUNCTION app_sign_out(token bytea) RETURNS void LANGUAGE sql AS $$
  DELETE FROM sign_ins WHERE token_hash = token
$$;
CALL expose('app_sign_out', 'hangar_app');

CREATE FUNCTION token_holder(token bytea, personal boolean) RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT CASE
    WHEN personal THEN (SELECT person_id FROM personal_tokens WHERE token_hash = token AND expires_at > now())
    ELSE (SELECT person_id FROM sign_ins WHERE token_hash = token AND expires_at > now()) END
); END $$;

CREATE FUNCTION app_authenticate(token bytea, personal boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  UPDATE personal_tokens SET last_used_at = now() WHERE personal AND token_hash = token AND expires_at > now()
    AND (last_used_at > now() - interval '1 minute') IS NOT TRUE;
  RETURN (SELECT jsonb_build_object('id', id, 'email', email, 'role', role) FROM people
    WHERE role IS NOT NULL AND id = (SELECT token_holder(token, personal)));
END $$;
CALL expose('app_authenticate', 'hangar_app');

CREATE FUNCTION app_create_token(token bytea, title text, days integer) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  made personal_tokens;
BEGIN
  PERFORM held_person();
  IF (SELECT count(*) FROM personal_tokens WHERE person_id = required_person()) >= 100 THEN
    RETURN refused(cause('TooManyTokens', 'a person may have 100 tokens; revoke one first'));
  END IF;
  INSERT INTO personal_tokens (token_hash, person_id, name, expires_at)
  VALUES (token, required_person(), title, now() + days * interval '1 day') RETURNING * INTO made;
  PERFORM audit_person('token.created', jsonb_build_object('id', made.id, 'name', title, 'expires_at', made.expires_at));
  RETURN ok(to_jsonb(made) - 'token_hash');
END $$;
CALL expose('app_create_token', 'hangar_app');

CREATE FUNCTION app_revoke_token(token uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM personal_tokens WHERE id = token AND person_id = required_person();
  IF NOT FOUND THEN
    RETURN no_such('token');
  END IF;
  PERFORM audit_person('token.revoked', jsonb_build_object('id', token));
  RETURN NULL;
END $$;
CALL expose('app_revoke_token', 'hangar_app');
