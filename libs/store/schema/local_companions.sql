-- Companions on people's own machines: who manages them, and how such a companion starts to serve its sessions.

-- True if a companion that was last seen at this time counts as online. Companions poll every 25 s, so a minute's
-- silence means offline.
CREATE OR REPLACE FUNCTION is_recent(seen timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(seen > now() - interval '1 minute', false)
$$;
GRANT EXECUTE ON FUNCTION is_recent TO hangar_app;

CREATE OR REPLACE FUNCTION may_use_companion(c companions, person uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(c.person_id = person OR email_of(person) = ANY (c.allowed), false)
$$;

-- Finds the person's own companion with this name, or else the only companion with this name that is shared with them.
CREATE OR REPLACE FUNCTION companion_for(wanted text, person uuid) RETURNS uuid LANGUAGE sql AS $$
  WITH usable AS (SELECT * FROM companions c WHERE name = wanted AND revoked_at IS NULL AND may_use_companion(c, person) FOR KEY SHARE)
  SELECT id FROM usable WHERE person_id = person OR (SELECT count(*) FROM usable) = 1
$$;

CREATE POLICY known ON companions FOR SELECT TO hangar_app USING (
  EXISTS (SELECT FROM people p WHERE p.id = (SELECT current_person()) AND (p.id = person_id OR email = ANY (allowed)))
  OR EXISTS (SELECT FROM sessions s WHERE s.companion_id = companions.id));
GRANT SELECT (id, position, name, person_id, allowed, created_at, seen_at, revoked_at) ON companions TO hangar_app;

CREATE OR REPLACE VIEW api_companions WITH (security_invoker) AS
  SELECT c.id, c.position, c.name, owner.email AS owner, c.allowed, c.created_at, c.seen_at, is_recent(c.seen_at) AS online
  FROM companions c JOIN people owner ON owner.id = c.person_id JOIN people me ON me.id = (SELECT current_person())
  WHERE c.revoked_at IS NULL AND (me.id = owner.id OR me.email = ANY (c.allowed));
GRANT SELECT ON api_companions TO hangar_app;

CREATE OR REPLACE FUNCTION companion_detail(c companions) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('companion', c.name, 'companion_id', c.id, 'owner', email_of(c.person_id))
$$;

-- Returns a refusal if one of the addresses is not on the roster.
CREATE OR REPLACE FUNCTION unknown_person_refusal(addresses text[]) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT cause('InvalidPerson', not_on_roster(address)->>'message') FROM unnest(addresses) address
  WHERE on_roster(address) IS NULL LIMIT 1
$$;

CREATE OR REPLACE FUNCTION app_create_companion(token bytea, title text, others text[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := lock_current_person();
  made companions;
BEGIN
  IF unknown_person_refusal(others) IS NOT NULL THEN
    RETURN refused(unknown_person_refusal(others));
  ELSIF (SELECT count(*) FROM companions WHERE person_id = person AND revoked_at IS NULL) >= 100 THEN
    RETURN refused(cause('TooManyCompanions', 'a person may have 100 companions; revoke one first'));
  END IF;
  INSERT INTO companions (name, person_id, allowed, token_hash) VALUES (title, person, others, token)
  ON CONFLICT DO NOTHING RETURNING * INTO made;
  IF NOT FOUND THEN
    RETURN refused(cause('NameTaken', format('you have a companion named %s already; revoke it first', title)));
  END IF;
  PERFORM audit_person('companion.created', companion_detail(made) || jsonb_build_object('allowed', others));
  RETURN ok(to_jsonb(made.id));
END $$;
CALL expose('app_create_companion', 'hangar_app');

CREATE OR REPLACE FUNCTION app_share_companion(companion uuid, others text[]) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  c companions;
BEGIN
  SELECT * INTO c FROM companions WHERE id = companion AND person_id = required_person() AND revoked_at IS NULL;
  IF NOT FOUND THEN
    RETURN no_such('companion of yours');
  ELSIF unknown_person_refusal(others) IS NOT NULL THEN
    RETURN unknown_person_refusal(others);
  END IF;
  UPDATE companions SET allowed = others WHERE id = c.id RETURNING * INTO c;
  PERFORM cancel_dispatch(d.id) FROM dispatches d JOIN sessions s ON s.id = d.session_id
  WHERE s.companion_id = c.id AND s.state = 'open' AND d.finished_at IS NULL AND NOT may_use_companion(c, d.person_id);
  PERFORM audit_person('companion.shared', companion_detail(c) || jsonb_build_object('allowed', others));
  RETURN NULL;
END $$;
CALL expose('app_share_companion', 'hangar_app');

CREATE OR REPLACE FUNCTION revoke_companion(companion uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  c companions;
BEGIN
  -- This lock waits for any transaction that is opening a session on the companion, so that session is closed too.
  SELECT * INTO c FROM companions WHERE id = companion FOR UPDATE;
  UPDATE companions SET revoked_at = now() WHERE id = c.id;
  PERFORM close_session(id, NULL, cause('CompanionRevoked', format('the companion %s was revoked', c.name)))
  FROM sessions WHERE companion_id = c.id AND state = 'open';
  PERFORM audit_person('companion.revoked', companion_detail(c)), pg_notify('hangar_work', c.id::text);
END $$;

CREATE OR REPLACE FUNCTION app_revoke_companion(companion uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  PERFORM revoke_companion(id) FROM companions WHERE id = companion AND person_id = required_person() AND revoked_at IS NULL;
  RETURN CASE WHEN NOT FOUND THEN no_such('companion of yours') END;
END $$;
CALL expose('app_revoke_companion', 'hangar_app');

CREATE OR REPLACE FUNCTION lock_companion(token bytea) RETURNS companions LANGUAGE sql AS $$
  SELECT * FROM companions WHERE token_hash = token AND revoked_at IS NULL FOR NO KEY UPDATE
$$;

-- Registers `caller` as the process that now serves a local companion, and ends the sandboxes of any earlier process. A
-- turn that the earlier process was running fails, and is not run again.
CREATE OR REPLACE FUNCTION companion_hello(token bytea, caller uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  c companions := lock_companion(token);
BEGIN
  IF c.id IS NULL THEN
    RETURN refused(revoked());
  ELSIF c.process IS DISTINCT FROM caller THEN
    UPDATE companions SET process = caller WHERE id = c.id;
    PERFORM end_sandbox(box.id, cause('CompanionStopped', format('the companion %s was started again', c.name)))
    FROM sandboxes box JOIN sessions s ON s.id = box.session_id WHERE s.companion_id = c.id AND box.ended_at IS NULL;
    INSERT INTO audit_log (action, person, detail) VALUES ('companion.connected', email_of(c.person_id), companion_detail(c));
    PERFORM pg_notify('hangar_work', c.id::text);
  END IF;
  RETURN ok(jsonb_build_object('id', c.id, 'name', c.name, 'owner', email_of(c.person_id), 'allowed', c.allowed));
END $$;
CALL expose('companion_hello', 'hangar_app');

-- Records that a local companion is online, and returns its open sessions. `wanted` lists those that it should attach
-- to now, because they have unfinished work and no sandbox.
CREATE OR REPLACE FUNCTION companion_sessions(token bytea, caller uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  c companions := lock_companion(token);
BEGIN
  IF c.id IS NULL THEN
    RETURN refused(revoked());
  ELSIF c.process IS DISTINCT FROM caller THEN
    RETURN refused(cause('Replaced', 'another process has started with this token, and takes over'));
  END IF;
  UPDATE companions SET seen_at = now() WHERE id = c.id;
  PERFORM announce_session(id) FROM sessions WHERE companion_id = c.id AND state = 'open' AND NOT is_recent(c.seen_at);
  RETURN (SELECT ok(jsonb_build_object('open', coalesce(array_agg(id), '{}'), 'wanted', coalesce(array_agg(id) FILTER (
      WHERE EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND finished_at IS NULL) AND NOT awaits_push(s)
        AND NOT EXISTS (SELECT FROM sandboxes WHERE session_id = s.id AND ended_at IS NULL)), '{}')))
    FROM sessions s WHERE companion_id = c.id AND state = 'open');
END $$;
CALL expose('companion_sessions', 'hangar_app');

-- Creates the sandbox row with which a local companion serves one session. The session then has a companion token of
-- its own, as it would in a pod. There is no agent's token, so that hash is set to random bytes.
CREATE OR REPLACE FUNCTION companion_attach(token bytea, session uuid, own_token bytea, settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  c companions := lock_companion(token);
  s sessions := lock_session((SELECT id FROM sessions WHERE id = session AND companion_id = c.id));
BEGIN
  INSERT INTO sandboxes (id, session_id, companion_token_hash, agent_token_hash, settings)
  SELECT gen_random_uuid(), s.id, own_token, uuid_send(gen_random_uuid()), settings WHERE s.state = 'open'
  ON CONFLICT DO NOTHING;
  PERFORM audit_session('companion.attached', s, c.person_id, companion_detail(c)) WHERE FOUND;
  RETURN CASE WHEN NOT EXISTS (SELECT FROM sandboxes WHERE session_id = s.id AND companion_token_hash = own_token)
    THEN cause('NotWanted', 'that session is closed, is being served, or is not this companion''s') END;
END $$;
CALL expose('companion_attach', 'hangar_app');
