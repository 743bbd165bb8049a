-- What the `hangar` command needs besides the web's own functions: signing in, safe retries and pulling a conversation.

-- Anyone can start a login, so the table's size is limited. Dropping the oldest rows lets new logins in even then.
CREATE OR REPLACE FUNCTION app_start_terminal_login(new_code text, token bytea, seconds bigint) RETURNS void LANGUAGE sql AS $$
  DELETE FROM terminal_logins WHERE code IN (SELECT code FROM terminal_logins WHERE expires_at <= greatest(now(),
    (SELECT expires_at FROM terminal_logins ORDER BY expires_at DESC OFFSET 10000 LIMIT 1)) FOR UPDATE SKIP LOCKED);
  INSERT INTO terminal_logins (code, token_hash, expires_at) VALUES (new_code, token, now() + seconds * interval '1 second');
$$;
CALL expose('app_start_terminal_login', 'hangar_app');

-- Makes the token of the terminal that shows this code one of the current person's personal tokens.
CREATE OR REPLACE FUNCTION app_approve_terminal_login(typed text, title text, days integer) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  token bytea;
  made jsonb;
BEGIN
  SELECT token_hash INTO token FROM terminal_logins WHERE code = typed AND expires_at > now() FOR UPDATE;
  IF NOT FOUND THEN
    RETURN refused(cause('NotFound', 'no terminal is waiting with this code; check it, or run hangar login again'));
  END IF;
  made := app_create_token(token, title, days);
  DELETE FROM terminal_logins WHERE code = typed AND made ? 'Ok';
  RETURN made;
END $$;
CALL expose('app_approve_terminal_login', 'hangar_app');

CREATE OR REPLACE FUNCTION app_revoke_presented_token(token bytea) RETURNS jsonb LANGUAGE sql AS $$
  SELECT app_revoke_token((SELECT id FROM personal_tokens WHERE token_hash = token))
$$;
CALL expose('app_revoke_presented_token', 'hangar_app');

-- True if a client may give this id to a new dispatch. A job's resource and branch are named after parts of its id, and
-- such a branch is trusted to be new, so those names must be unused too.
CREATE OR REPLACE FUNCTION app_is_unused_id(wanted uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT NOT EXISTS (SELECT FROM sessions WHERE id = wanted)
    AND NOT EXISTS (SELECT FROM dispatches WHERE id = wanted OR resource_name = web_name(wanted))
    AND NOT EXISTS (SELECT FROM repositories r JOIN sessions s ON s.repository_identity = r.identity
      WHERE s.branch = generated_job_branch(wanted))
$$;
CALL expose('app_is_unused_id', 'hangar_app');

-- Returns the gzipped transcript in a session's checkpoint. No scrubber has read it, so only the session's own person gets
-- it, and that is audited.
CREATE OR REPLACE FUNCTION app_pull_conversation(session uuid, OUT refusal jsonb, OUT transcript bytea) LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = session AND NOT job AND sees_session(id));
BEGIN
  IF s.person_id = required_person() AND s.agent = 'ClaudeCode' THEN
    transcript := (SELECT transcript_in(content) FROM checkpoints WHERE session_id = s.id);
  END IF;
  refusal := CASE
    WHEN s.id IS NULL THEN no_such('session')
    WHEN s.person_id IS DISTINCT FROM required_person() THEN
      cause('NotTheSessionsPerson', 'only the person whose session it is may pull its conversation')
    WHEN s.agent = 'Codex' THEN cause('NoConversation', 'only a conversation with Claude Code can be pulled, and this one is with Codex')
    WHEN transcript IS NULL THEN cause('NoConversation',
      'Hangar has no conversation for this session; it keeps one from the first turn in a sandbox until the session closes') END;
  PERFORM audit_session('session.pulled', s, s.person_id, jsonb_build_object('bytes', length(transcript))) WHERE refusal IS NULL;
END $$;
CALL expose('app_pull_conversation', 'hangar_app');
