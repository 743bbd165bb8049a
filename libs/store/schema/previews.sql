-- Who may open a port of a session's sandbox in a browser, and how the server asks the companion for a connection.

CREATE OR REPLACE FUNCTION preview_refusal(s sessions, person uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT CASE
    WHEN on_roster(email_of(person)) IS NULL THEN not_on_roster(email_of(person))
    WHEN s.companion_id IS NOT NULL THEN cause('NoPreview', 'a preview never reaches a person''s own machine')
    WHEN s.state <> 'open' THEN cause('SessionClosed', 'the session has been closed')
    ELSE asker_refusal(s, person) END
); END $$;

-- A ticket carries a person's sign-in over to a preview's origin, where it is traded once for a pass.
CREATE OR REPLACE FUNCTION app_issue_preview_ticket(session uuid, wanted_port integer, ticket bytea) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := required_person();
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = session AND NOT job AND sees_session(id));
  refusal CONSTANT jsonb := CASE WHEN s.id IS NULL THEN no_such('session') ELSE preview_refusal(s, person) END;
BEGIN
  IF refusal IS NULL THEN
    DELETE FROM preview_passes WHERE token_hash IN (
      SELECT token_hash FROM preview_passes WHERE expires_at < now() FOR UPDATE SKIP LOCKED);
    INSERT INTO preview_passes (token_hash, is_ticket, person_id, session_id, port, expires_at)
    VALUES (ticket, true, person, s.id, wanted_port, now() + interval '1 minute');
    PERFORM audit_session('preview.opened', s, person, jsonb_build_object('port', wanted_port));
  END IF;
  RETURN refusal;
END $$;
CALL expose('app_issue_preview_ticket', 'hangar_app');

CREATE OR REPLACE FUNCTION app_redeem_preview_ticket(session uuid, wanted_port integer, ticket bytea, pass bytea)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  UPDATE preview_passes SET token_hash = pass, is_ticket = false, expires_at = now() + interval '1 hour'
  WHERE token_hash = ticket AND is_ticket AND (session_id, port) = (session, wanted_port) AND expires_at > now();
  RETURN FOUND;
END $$;
CALL expose('app_redeem_preview_ticket', 'hangar_app');

-- Returns the id of the sandbox that a pass reaches now.
CREATE OR REPLACE FUNCTION app_preview_access(session uuid, wanted_port integer, pass bytea) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  person CONSTANT uuid := (SELECT person_id FROM preview_passes
    WHERE token_hash = pass AND NOT is_ticket AND (session_id, port) = (session, wanted_port) AND expires_at > now());
  sandbox CONSTANT uuid := (SELECT id FROM sandboxes
    WHERE session_id = session AND ended_at IS NULL AND pod_name IS NOT NULL AND ready_at IS NOT NULL);
  refusal CONSTANT jsonb := CASE
    WHEN person IS NULL THEN cause('NotSignedIn', 'open this preview from its session''s room')
    ELSE coalesce((SELECT preview_refusal(s, person) FROM sessions s WHERE id = session), CASE WHEN sandbox IS NULL
      THEN cause('NoPreview', 'the session has no running sandbox; ask for something in its room to resume it') END) END;
BEGIN
  RETURN CASE WHEN refusal IS NULL THEN ok(to_jsonb(sandbox)) ELSE refused(refusal) END;
END $$;
CALL expose('app_preview_access', 'hangar_app');

-- Asks a sandbox's companion to open a connection to a server replica. Nothing can connect to the sandbox itself.
CREATE OR REPLACE FUNCTION app_call_sandbox(sandbox uuid, wanted jsonb) RETURNS void LANGUAGE sql AS $$
  DELETE FROM preview_calls WHERE ctid IN (
    SELECT ctid FROM preview_calls WHERE asked_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED);
  INSERT INTO preview_calls (sandbox_id, call) VALUES (sandbox, wanted);
  SELECT pg_notify('hangar_work', session_id::text) FROM sandboxes WHERE id = sandbox;
$$;
CALL expose('app_call_sandbox', 'hangar_app');

-- Hands each call over once. If the response is lost, the browser's request fails after a short wait.
CREATE OR REPLACE FUNCTION companion_take_calls(token bytea) RETURNS jsonb LANGUAGE sql AS $$
  WITH taken AS (
    DELETE FROM preview_calls
    WHERE sandbox_id = (SELECT id FROM sandboxes WHERE companion_token_hash = token AND ended_at IS NULL) RETURNING call)
  SELECT coalesce(jsonb_agg(call), '[]') FROM taken
$$;
CALL expose('companion_take_calls', 'hangar_app');

CREATE OR REPLACE FUNCTION companion_list_ports(token bytea, listening integer[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  box CONSTANT sandboxes := lock_sandbox(token);
BEGIN
  UPDATE sandboxes SET ports = listening WHERE id = box.id AND pod_name IS NOT NULL AND ports <> listening;
  PERFORM emit(room_of(box.session_id), 'room') WHERE FOUND AND box.session_id IS NOT NULL;
END $$;
CALL expose('companion_list_ports', 'hangar_app');
