-- Starting and ending a session's sandboxes.

CREATE POLICY with_session ON sandboxes FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
-- The grant leaves out the token hashes, because the companion's functions accept a hash as proof of identity.
GRANT SELECT (session_id, created_at, ready_at, setup_output, cause, ports) ON sandboxes TO hangar_app;

CREATE OR REPLACE VIEW api_setups WITH (security_invoker) AS
  SELECT id AS session_id,
    (SELECT setup_output FROM sandboxes WHERE session_id = s.id ORDER BY created_at DESC LIMIT 1) AS output
  FROM sessions s;
GRANT SELECT ON api_setups TO hangar_app;

CREATE OR REPLACE FUNCTION sandbox_row(box sandboxes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object('id', box.id, 'pod_name', box.pod_name, 'isolation', box.isolation,
    'ready', box.ready_at IS NOT NULL, 'in_setup', box.setup_output IS NOT NULL, 'holds_work', box.holds_work,
    'ended', box.cause, 'age_seconds', seconds_since(box.created_at), 'settings', box.settings - '{env, instructions, mcp_servers}'::text[])
); END $$;

-- Ends a sandbox. Its running turn fails and is never run again. If the sandbox never became ready, the next one would
-- likely fail too, so the queued turns also fail, which prevents an endless series of pods. A deleted or evicted pod
-- says little about the next one, so the queued turns survive two such pods.
CREATE OR REPLACE FUNCTION end_sandbox(sandbox uuid, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  ended sandboxes;
  failing_phases text[];
  kept text;
BEGIN
  PERFORM lock_session(session_id) FROM sandboxes WHERE id = sandbox;
  UPDATE sandboxes SET ended_at = now(), cause = why WHERE id = sandbox AND ended_at IS NULL
  RETURNING * INTO ended;
  IF ended.session_id IS NULL OR is_suspension(why) OR why->>'reason' = 'Delivered' THEN
    RETURN;
  END IF;
  PERFORM finish_closing(ended.session_id);
  kept := (SELECT what_was_kept(ended) FROM sessions WHERE id = ended.session_id AND state = 'open');
  IF kept IS NOT NULL THEN
    why := why || jsonb_build_object('message', concat(why->>'message', '; ', kept));
    PERFORM note_for_agent(ended.session_id, 'the last sandbox was lost; ' || kept);
  END IF;
  failing_phases := CASE WHEN ended.ready_at IS NOT NULL OR (why->>'reason' IN ('PodDeleted', 'Evicted') AND 3 > (
      SELECT count(*) FROM sandboxes WHERE session_id = ended.session_id AND ready_at IS NULL AND ended_at > (
        SELECT min(queued_at) FROM dispatches WHERE session_id = ended.session_id AND finished_at IS NULL)))
    THEN ARRAY['Running'] ELSE ARRAY['Queued', 'Running'] END;
  -- Tell the room only if it would not hear otherwise: a failed turn and a closed session each post their own message.
  PERFORM tell(room_of(id), concat('The sandbox has stopped: ', why->>'message')) FROM sessions s
  WHERE id = ended.session_id AND state = 'open'
    AND NOT EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND finished_at IS NULL AND phase = ANY (failing_phases));
  PERFORM end_dispatches(ended.session_id, failing_phases, 'Failed', why);
END $$;

-- Records a new sandbox for a session. Returns false if the session has closed or already has a sandbox.
CREATE OR REPLACE FUNCTION operator_add_sandbox(sandbox uuid, session uuid, pod text, companion_hash bytea,
  agent_hash bytea, settings jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO sandboxes (id, session_id, pod_name, companion_token_hash, agent_token_hash, settings)
  SELECT sandbox, s.id, pod, companion_hash, agent_hash, settings FROM lock_session(session) s
  WHERE s.state = 'open'
  ON CONFLICT DO NOTHING;
  RETURN FOUND;
END $$;
CALL expose('operator_add_sandbox', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_end_sandbox(sandbox uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT end_sandbox(sandbox, why)
$$;
CALL expose('operator_end_sandbox', 'hangar_operator');

-- Ends an idle sandbox. It does nothing if the sandbox has unsaved work, or if a dispatch was queued after the operator
-- found it idle.
CREATE OR REPLACE FUNCTION operator_suspend(sandbox uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  SELECT lock_session(session_id) FROM sandboxes WHERE id = sandbox;
  SELECT end_sandbox(id, why) FROM sandboxes box WHERE id = sandbox AND NOT holds_work
    AND NOT EXISTS (SELECT FROM dispatches WHERE session_id = box.session_id AND finished_at IS NULL);
$$;
CALL expose('operator_suspend', 'hangar_operator');

-- Has the operator replace a session's sandbox, so that a changed set-up applies. Whoever may ask for a turn may do that.
CREATE OR REPLACE FUNCTION app_restart_sandbox(session uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := lock_current_person();
  s CONSTANT sessions := lock_session((SELECT id FROM sessions WHERE id = session AND NOT job AND sees_session(id)));
  why CONSTANT jsonb := cause('Restarted', format('%s restarted the sandbox', email_of(person)));
  refusal CONSTANT jsonb := CASE
    WHEN s.id IS NULL THEN no_such('session')
    WHEN s.state <> 'open' OR s.closing IS NOT NULL THEN cause('SessionClosed', 'the session has been closed')
    WHEN EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND phase = 'Running') THEN
      cause('SandboxBusy', 'a turn is running; wait for it, or cancel it')
    WHEN has_work_only_on_disk(s.id) THEN
      cause('SandboxBusy', 'the sandbox has work that fits neither a push nor a checkpoint, which would be lost')
    ELSE asker_refusal(s, person) END;
BEGIN
  IF refusal IS NOT NULL THEN
    RETURN refusal;
  END IF;
  PERFORM end_sandbox(id, why) FROM sandboxes WHERE session_id = s.id AND ended_at IS NULL;
  -- The operator goes by the last sandbox's cause, and starts no new one by itself after a failure.
  UPDATE sandboxes SET cause = why WHERE id = (SELECT id FROM sandboxes WHERE session_id = s.id ORDER BY created_at DESC LIMIT 1);
  PERFORM announce_session(s.id), audit_session('session.restarted', s, person, '{}');
  PERFORM tell(room_of(s.id), format('%s restarted the sandbox.', email_of(person)));
  RETURN NULL;
END $$;
CALL expose('app_restart_sandbox', 'hangar_app');

-- Returns the sandbox for a valid agent's token, or null. The token is valid once its sandbox has passed the isolation
-- check (or had it waived) and has a session, until the sandbox ends.
CREATE OR REPLACE FUNCTION agents_sandbox(token bytea) RETURNS sandboxes LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT sandboxes FROM sandboxes
  WHERE agent_token_hash = token AND ended_at IS NULL AND isolation IN ('enforced', 'waived') AND session_id IS NOT NULL
); END $$;

CREATE OR REPLACE FUNCTION running_dispatch(box sandboxes) RETURNS dispatches LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT dispatches FROM dispatches WHERE session_id = box.session_id AND phase = 'Running' AND sandbox_id = box.id
); END $$;

CREATE OR REPLACE FUNCTION sandbox_context(box sandboxes) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object('sandbox', box.id, 'session', box.session_id, 'dispatch', (running_dispatch(box)).id)
); END $$;
