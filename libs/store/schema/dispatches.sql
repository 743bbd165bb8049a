-- Queueing, reading and cancelling dispatches.

CREATE OR REPLACE FUNCTION queue_dispatch(dispatch uuid, session uuid, person uuid, prompt text, brief text,
  name text, uid text, message uuid DEFAULT gen_random_uuid()) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  IF s.job AND dispatch <> s.id THEN
    RETURN cause('SessionClosed', 'a job takes no more requests; once it has ended, continue it as a session');
  ELSIF s.state IS DISTINCT FROM 'open' OR s.closing IS NOT NULL THEN
    RETURN cause('SessionClosed', concat_ws(': ', 'the session is not open', coalesce(s.cause, s.closing->'cause')->>'message'));
  ELSIF asker_refusal(s, person) IS NOT NULL THEN
    RETURN asker_refusal(s, person);
  END IF;
  INSERT INTO dispatches (id, session_id, person_id, message_id, prompt, brief, resource_name, resource_uid)
  VALUES (dispatch, s.id, person, message, prompt, brief, name, uid)
  ON CONFLICT (resource_uid) DO NOTHING;
  RETURN NULL;
END $$;

-- Cancels a queued dispatch at once. A running turn is only asked to stop: its companion saves the work, then reports
-- that the turn has ended.
CREATE OR REPLACE FUNCTION cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT lock_session(session_id) FROM dispatches WHERE id = dispatch;
  UPDATE dispatches SET cancel_requested = true WHERE id = dispatch AND phase = 'Running' AND NOT cancel_requested;
  UPDATE dispatches
  SET cancel_requested = true, phase = 'Cancelled', finished_at = now(),
    cause = cause('Cancelled', 'cancelled before it started')
  WHERE id = dispatch AND phase = 'Queued';
  -- A job that is waiting for its pull request has no companion left to report the end, so it is cancelled here.
  UPDATE dispatches SET phase = 'Cancelled', finished_at = now(), cause = cause('Cancelled', 'cancelled after it pushed its work')
  WHERE id = dispatch AND phase = 'Running' AND cause->>'reason' = 'OpeningPullRequest';
$$;

-- A queued dispatch needs no message, since its own request shows that it was cancelled.
CREATE OR REPLACE FUNCTION tell_of_cancel(d dispatches, who text) RETURNS void LANGUAGE sql AS $$
  SELECT tell(room_of(d.session_id), format('%s cancelled the %s.', who, CASE WHEN d.id = d.session_id THEN 'job' ELSE 'turn' END), d.id)
  WHERE d.phase = 'Running' AND NOT d.cancel_requested
$$;

CREATE OR REPLACE FUNCTION end_dispatches(session uuid, phases text[], ending text, why jsonb) RETURNS void
LANGUAGE sql AS $$
  -- A turn that ends without its companion's report may still have pushed.
  UPDATE dispatches d SET phase = ending, cause = why, finished_at = now(), commit = coalesce(commit, pushed_commit(d))
  WHERE session_id = session AND finished_at IS NULL AND phase = ANY (phases)
$$;

CREATE POLICY with_session ON dispatches FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
-- A job from a private room is visible only to the room's members who may also use the repository.
CREATE POLICY private_job ON dispatches AS RESTRICTIVE FOR SELECT TO hangar_app USING (id <> session_id OR EXISTS (
  SELECT FROM sessions s WHERE s.id = session_id AND (private_room IS NULL OR private_room IN (SELECT current_private_rooms()))));
GRANT SELECT ON dispatches TO hangar_app;

CREATE POLICY with_dispatch ON console_events FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM dispatches d WHERE d.id = dispatch_id));
GRANT SELECT ON console_events TO hangar_app;

CREATE OR REPLACE VIEW api_dispatches WITH (security_invoker) AS
  SELECT d.id, d.position, CASE WHEN NOT s.job THEN d.session_id END AS session_id, d.session_id AS holder,
    d.resource_name AS resource, p.email AS person, d.phase, d.cause,
    d.cancel_requested, d.prompt, d.brief, d.reply, coalesce(d.branch, s.branch) AS branch, d.commit, d.outside_change,
    d.usage, d.queued_at, d.started_at, d.finished_at, s.repository, s.issue,
    coalesce(d.pull_request, s.pull_request) AS pull_request,
    EXISTS (SELECT FROM repositories WHERE name = s.repository AND direct) AS direct,
    coalesce(s.private_room, (SELECT id FROM rooms WHERE session_id = s.id)) AS room_id,
    d.options @> '{"interactive": true}' AS interactive, d.options @> '{"plan": true}' AS plan,
    d.options->>'model' AS model, d.options->>'effort' AS effort, d.question,
    (SELECT email FROM people WHERE id = d.cancelled_by) AS cancelled_by,
    d.start_commit IS NOT NULL AND s.state = 'open' AS can_undo,
    (SELECT status FROM api_pull_requests WHERE s.job AND (repository_identity, url) = (s.repository_identity, s.pull_request)
      LIMIT 1) AS pull_request_status,
    d.follow_up->>'asked_by' AS asked_by, s.private_room IS NOT NULL AS private, s.agentless,
    CASE WHEN s.job THEN s.continued_in END AS continued_in,
    d.phase = 'Failed' AND NOT s.job AND s.state = 'open' AND d.prompt <> '' AND NOT d.options ? 'undo'
      AND NOT EXISTS (SELECT FROM dispatches later WHERE later.session_id = d.session_id AND later.position > d.position
        AND later.retry_of = coalesce(d.retry_of, d.id)) AS can_retry,
    agent_or_usual(s.agent, CASE WHEN s.agent IS NULL THEN (SELECT agents FROM repositories WHERE name = s.repository) END) AS agent
  FROM dispatches d JOIN sessions s ON s.id = d.session_id LEFT JOIN people p ON p.id = d.person_id;
GRANT SELECT ON api_dispatches TO hangar_app;

-- True if the current person may see the dispatch. Functions that run as the owner bypass the policies, and check this
-- instead.
CREATE OR REPLACE FUNCTION sees_dispatch(dispatch uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM dispatches WHERE id = dispatch AND sees_session(session_id) AND sees_room(room_of(session_id)))
$$;

CREATE OR REPLACE FUNCTION app_queue_dispatch(dispatch uuid, session uuid, message uuid, prompt text, brief text)
RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT CASE WHEN sees_session(session)
    THEN queue_dispatch(dispatch, session, lock_current_person(), prompt, brief, web_name(dispatch), NULL, message)
    ELSE no_such('session') END
); END $$;
CALL expose('app_queue_dispatch(uuid, uuid, uuid, text, text)', 'hangar_app');

CREATE OR REPLACE FUNCTION app_cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  d dispatches;
BEGIN
  PERFORM lock_session(session_id) FROM dispatches WHERE id = dispatch AND sees_dispatch(id);
  IF NOT FOUND THEN
    RETURN;
  END IF;
  UPDATE dispatches SET cancelled_by = required_person() WHERE id = dispatch AND finished_at IS NULL AND NOT cancel_requested
  RETURNING * INTO d;
  IF FOUND THEN
    PERFORM audit_dispatch('dispatch.cancelled', d, '{}');
    PERFORM tell_of_cancel(d, email_of(d.cancelled_by));
  END IF;
  PERFORM cancel_dispatch(dispatch);
END $$;
CALL expose('app_cancel_dispatch', 'hangar_app');

CREATE OR REPLACE FUNCTION operator_register_dispatch(uid text, resource text, session uuid, address text, prompt text,
  brief text) RETURNS jsonb LANGUAGE sql AS $$
  SELECT lock_person(on_roster(address));
  SELECT CASE WHEN address IS NOT NULL AND on_roster(address) IS NULL THEN not_on_roster(address)
    ELSE queue_dispatch(gen_random_uuid(), session, on_roster(address), prompt, brief, resource, uid) END
$$;
CALL expose('operator_register_dispatch(text, text, uuid, text, text, text)', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_dispatch(uid text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object(
    'id', d.id, 'phase', d.phase, 'cause', d.cause, 'cancel_requested', d.cancel_requested, 'reply', d.reply,
    'branch', coalesce(d.branch, s.branch), 'commit', d.commit, 'usage', d.usage, 'started_at', d.started_at,
    'finished_at', d.finished_at, 'outside_change', d.outside_change,
    'pull_request', coalesce(d.pull_request, s.pull_request), 'has_question', d.question IS NOT NULL,
    'direct', EXISTS (SELECT FROM repositories WHERE name = s.repository AND direct))
  FROM dispatches d JOIN sessions s ON s.id = d.session_id WHERE d.resource_uid = uid
); END $$;
CALL expose('operator_dispatch', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT lock_session(session_id) FROM dispatches WHERE id = dispatch;
  SELECT tell_of_cancel(d, 'Someone with access to its Dispatch resource') FROM dispatches d WHERE id = dispatch;
  SELECT cancel_dispatch(dispatch);
$$;
CALL expose('operator_cancel_dispatch', 'hangar_operator');
