-- Browser sign-ins and personal tokens.

CREATE POLICY own ON personal_tokens FOR SELECT TO hangar_app USING (person_id = (SELECT current_person()));
GRANT SELECT (id, position, name, created_at, expires_at, last_used_at) ON personal_tokens TO hangar_app;

CREATE OR REPLACE VIEW api_tokens WITH (security_invoker) AS
  SELECT id, position, name, created_at, expires_at, last_used_at FROM personal_tokens;
GRANT SELECT ON api_tokens TO hangar_app;

CREATE OR REPLACE FUNCTION on_token_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM wake_streams(OLD.person_id);
  RETURN NULL;
END $$;
CREATE TRIGGER wake AFTER DELETE ON sign_ins FOR EACH ROW EXECUTE FUNCTION on_token_ended();
CREATE TRIGGER wake AFTER DELETE ON personal_tokens FOR EACH ROW EXECUTE FUNCTION on_token_ended();

-- Stores the token of a browser's sign-in, or returns a refusal. Because of the lock on the person's row, a concurrent
-- removal from the roster either waits and then deletes the new token, or commits first and prevents the sign-in.
CREATE OR REPLACE FUNCTION app_sign_in(address text, token bytea, lifetime_seconds bigint) RETURNS jsonb LANGUAGE sql AS $$
  INSERT INTO sign_ins (token_hash, person_id, expires_at)
  SELECT token, id, now() + lifetime_seconds * interval '1 second'
  FROM people WHERE email = address AND role IS NOT NULL FOR SHARE;
  DELETE FROM sign_ins WHERE token_hash IN (SELECT token_hash FROM sign_ins WHERE expires_at < now() FOR UPDATE SKIP LOCKED);
  SELECT not_on_roster(address) WHERE on_roster(address) IS NULL;
$$;
CALL expose('app_sign_in', 'hangar_app');

CREATE OR REPLACE FUNCTION app_sign_out(token bytea) RETURNS void LANGUAGE sql AS $$
  DELETE FROM sign_ins WHERE token_hash = token
$$;
CALL expose('app_sign_out', 'hangar_app');

-- Returns the person whom an unexpired personal token or sign-in token belongs to, or null.
CREATE OR REPLACE FUNCTION token_holder(token bytea, personal boolean) RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT CASE
    WHEN personal THEN (SELECT person_id FROM personal_tokens WHERE token_hash = token AND expires_at > now())
    ELSE (SELECT person_id FROM sign_ins WHERE token_hash = token AND expires_at > now()) END
); END $$;

CREATE OR REPLACE FUNCTION app_authenticate(token bytea, personal boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  UPDATE personal_tokens SET last_used_at = now() WHERE personal AND token_hash = token AND expires_at > now()
    AND (last_used_at > now() - interval '1 minute') IS NOT TRUE;
  RETURN (SELECT jsonb_build_object('id', id, 'email', email, 'role', role) FROM people
    WHERE role IS NOT NULL AND id = (SELECT token_holder(token, personal)));
END $$;
CALL expose('app_authenticate', 'hangar_app');

CREATE OR REPLACE FUNCTION app_create_token(token bytea, title text, days integer) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  made personal_tokens;
BEGIN
  PERFORM lock_current_person();
  IF (SELECT count(*) FROM personal_tokens WHERE person_id = required_person()) >= 100 THEN
    RETURN refused(cause('TooManyTokens', 'a person may have 100 tokens; revoke one first'));
  END IF;
  INSERT INTO personal_tokens (token_hash, person_id, name, expires_at)
  VALUES (token, required_person(), title, now() + days * interval '1 day') RETURNING * INTO made;
  PERFORM audit_person('token.created', jsonb_build_object('id', made.id, 'name', title, 'expires_at', made.expires_at));
  RETURN ok(to_jsonb(made) - 'token_hash');
END $$;
CALL expose('app_create_token', 'hangar_app');

CREATE OR REPLACE FUNCTION app_revoke_token(token uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM personal_tokens WHERE id = token AND person_id = required_person();
  IF NOT FOUND THEN
    RETURN no_such('token');
  END IF;
  PERFORM audit_person('token.revoked', jsonb_build_object('id', token));
  RETURN NULL;
END $$;
CALL expose('app_revoke_token', 'hangar_app');
