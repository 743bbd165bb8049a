-- Turns and jobs that a review or a failed check on a pull request starts, and what people can ask of a pull request.

-- Lists the dispatches that have worked on a pull request's branch since it was opened, and those that led to it.
CREATE OR REPLACE FUNCTION dispatches_on(p pull_requests) RETURNS SETOF dispatches LANGUAGE sql STABLE AS $$
  SELECT d.* FROM sessions s JOIN dispatches d ON d.session_id = s.id
  WHERE (s.repository_identity, s.branch, s.pull_number) = (p.repository_identity, p.branch, p.number) AND d.branch IS NULL
$$;

-- Cancels what waits. A running turn goes on, since its session keeps the work. A job would push it where no one looks.
CREATE OR REPLACE FUNCTION stop_follow_ups(p pull_requests) RETURNS void LANGUAGE sql AS $$
  UPDATE pull_request_events SET is_waiting = false WHERE pull_request_id = p.id AND is_waiting;
  SELECT cancel_dispatch(id) FROM dispatches_on(p)
  WHERE follow_up IS NOT NULL AND finished_at IS NULL AND (phase = 'Queued' OR id = session_id);
$$;

-- Returns the oldest events that ask for work, if the branch is free for it. A review stands alone, and the failed
-- checks go together. Those wait up to a minute for the checks that are still running.
CREATE OR REPLACE FUNCTION next_follow_up(pull uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
  p CONSTANT pull_requests := (SELECT mine FROM pull_requests mine WHERE id = pull);
  oldest pull_request_events;
BEGIN
  SELECT * INTO oldest FROM pull_request_events
  WHERE pull_request_id = pull AND is_waiting AND (kind = 'review' OR (
    (NOT p.standing @> '{"checks": [{"state": "pending"}]}' OR seen_at < now() - interval '1 minute')
    -- A forge can be slow to show a pull request's new head.
    AND NOT has_pushed_past(p.repository_identity, p.branch, p.standing->>'head')))
  ORDER BY position LIMIT 1;
  IF NOT FOUND OR (SELECT follow_ups FROM pull_request_rights WHERE id = pull) <> 'on' OR is_planning(p.session_id)
    OR EXISTS (SELECT FROM dispatches WHERE session_id = p.session_id AND finished_at IS NULL) THEN
    RETURN NULL;
  END IF;
  RETURN jsonb_build_object('kind', oldest.kind, 'waiting_seconds', seconds_since(oldest.seen_at),
    'keys', ARRAY(SELECT key FROM pull_request_events WHERE pull_request_id = pull AND is_waiting
      AND (key = oldest.key OR (kind, oldest.kind) = ('check', 'check')) ORDER BY position),
    -- A job has no conversation, so it is told what the pull request is for.
    'purpose', (SELECT d.prompt FROM dispatches_on(p) d JOIN sessions s ON s.id = d.session_id
      WHERE s.private_room IS NULL AND s.job AND d.prompt <> '' AND (SELECT job FROM sessions WHERE id = p.session_id)
      ORDER BY d.position LIMIT 1));
END $$;

-- Returns why a person on the forge may not set the agent to work after this session or job, or null if they may.
CREATE OR REPLACE FUNCTION follow_up_refusal(s sessions) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce(
    CASE WHEN s.person_id IS NOT NULL AND on_roster(email_of(s.person_id)) IS NULL THEN not_on_roster(email_of(s.person_id)) END,
    asker_refusal(s, s.person_id),
    (SELECT cause('NoAccess', format('%s is no longer in the job''s room', email_of(s.person_id)))
      WHERE s.private_room IS NOT NULL
        AND NOT EXISTS (SELECT FROM room_members WHERE room_id = s.private_room AND person_id = s.person_id)),
    (SELECT cause('RestrictedRead', format('the %s has read a restricted Repository through alsoRead, and people on '
        'the forge may not have access to that', session_or_job(s)))
      WHERE no_access(NULL, array_remove(s.reads, access_key(s.repository, s.repository_identity))) IS NOT NULL),
    (SELECT cause('SessionClosed', format('the session has been closed; open another on %s', s.branch))
      WHERE NOT s.job AND (s.state <> 'open' OR s.closing IS NOT NULL)))
); END $$;

-- Queues `dispatch` for `person` on the branch of the session or job `s`: as a turn in it, or as another job. Returns a
-- refusal, or null.
CREATE OR REPLACE FUNCTION queue_on_branch(s sessions, dispatch uuid, person uuid, title text, prompt text, brief text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  next_job sessions := draft_job(dispatch, repository_of(s), person, s.branch, false);
BEGIN
  IF (repository_of(s)).name IS NULL THEN
    RETURN repository_gone(s.repository);
  ELSIF NOT s.job THEN
    RETURN queue_dispatch(dispatch, s.id, person, prompt, brief, web_name(dispatch), NULL);
  END IF;
  next_job.private_room := s.private_room;
  -- The branch may hold what the earlier job fetched through alsoRead.
  next_job.reads := s.reads;
  next_job.agent := CASE WHEN agent_refusal(s.repository, s.agent) IS NULL THEN s.agent END;
  next_job.issue := CASE WHEN person IS NULL THEN s.issue END;
  -- The branch table lets no one continue a branch that has no person. Its own pull request is the exception.
  RETURN open_job(next_job, person IS NOT NULL, title, prompt, brief, gen_random_uuid());
END $$;

CREATE OR REPLACE FUNCTION ask_for_a_person(p pull_requests, why text) RETURNS void LANGUAGE sql AS $$
  SELECT tell_of_pull_request(p, format('Pull request #%s needs a person: %s.', p.number, why));
  SELECT comment_on_pull_request(s, 'A person is needed: ' || why, NULL) FROM sessions s WHERE id = p.session_id;
$$;

-- Starts or refuses the follow-up that next_follow_up offered, and returns the next one. `ruling` has {kind, keys,
-- asked_by}, and either {refusal} or {title, prompt, brief, threads, has_summary, agent}.
CREATE OR REPLACE FUNCTION gateway_decide_follow_up(pull uuid, ruling jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  p CONSTANT pull_requests := lock_pull_request(pull);
  s CONSTANT sessions := lock_session(p.session_id);
  is_check CONSTANT boolean := ruling->>'kind' = 'check';
  dispatch CONSTANT uuid := gen_random_uuid();
  refusal jsonb;
BEGIN
  -- Someone may have asked for a turn, or switched follow-ups off, while the gateway prepared this one.
  IF next_follow_up(pull)->'keys' IS DISTINCT FROM ruling->'keys' THEN
    RETURN NULL;
  END IF;
  UPDATE pull_request_events SET is_waiting = false WHERE pull_request_id = pull AND ruling->'keys' ? key;
  refusal := coalesce(nullif(ruling->'refusal', 'null'), follow_up_refusal(s), turn_refusal(s.id, ruling),
    agent_refusal(s.repository, CASE WHEN s.job THEN ruling->>'agent' END), CASE
    WHEN is_check AND p.fix_tries >= (repository_of(s)).fix_checks THEN cause('PersonNeeded', format(
      'the checks still fail, and the agent has had its %s', CASE (repository_of(s)).fix_checks WHEN 1 THEN 'try'
        ELSE (repository_of(s)).fix_checks || ' tries' END))
    ELSE queue_on_branch(s, dispatch, s.person_id, ruling->>'title', ruling->>'prompt', ruling->>'brief') END);
  INSERT INTO audit_log (action, person, asked_by, repository, repository_identity, branch, session_id, dispatch_id, detail)
  VALUES (CASE WHEN refusal IS NULL THEN 'follow_up.started' ELSE 'follow_up.refused' END, email_of(s.person_id),
    ruling->>'asked_by', s.repository, s.repository_identity, p.branch, s.id, CASE WHEN refusal IS NULL THEN dispatch END,
    jsonb_build_object('number', p.number, 'keys', ruling->'keys') || coalesce(refusal, '{}'));
  IF refusal IS NULL THEN
    UPDATE dispatches SET follow_up = ruling - '{keys, refusal, title, prompt, brief}'::text[]
      || jsonb_build_object('head', p.standing->'head')
    WHERE id = dispatch;
    UPDATE sessions SET agent = ruling->>'agent' WHERE id = dispatch AND ruling->>'agent' IS NOT NULL;
    UPDATE pull_requests SET fix_tries = fix_tries + 1 WHERE id = pull AND is_check;
    PERFORM comment_on_pull_request(worker, 'Working on it', NULL)
    FROM sessions worker WHERE id = (SELECT session_id FROM dispatches WHERE id = dispatch) AND NOT is_check;
    PERFORM tell_of_pull_request(p, format('A new job follows up, at /jobs/%s.', dispatch)) WHERE s.job AND s.private_room IS NULL;
  ELSIF refusal->>'reason' = 'PersonNeeded' THEN
    -- One more than the limit means that people have been told.
    UPDATE pull_requests SET fix_tries = fix_tries + 1 WHERE id = pull AND fix_tries = (repository_of(s)).fix_checks;
    PERFORM ask_for_a_person(p, refusal->>'message') WHERE FOUND;
  ELSE
    PERFORM tell_of_pull_request(p, format('Nothing ran: %s.', refusal->>'message'));
    -- The message can name people and private Repositories, so the forge gets only the reason.
    PERFORM comment_on_pull_request(s, format('Nothing ran (%s)', refusal->>'reason'), NULL)
    WHERE NOT is_check AND refusal->>'reason' <> 'NoWriteAccess';
  END IF;
  RETURN next_follow_up(pull);
END $$;
CALL expose('gateway_decide_follow_up', 'hangar_gateway');

-- Tells the pull request how a follow-up ended. `answered` lists the threads that the agent has answered by itself.
CREATE OR REPLACE FUNCTION report_follow_up(d dispatches, s sessions, p pull_requests, answered jsonb) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  threads CONSTANT jsonb := d.follow_up->'threads';
BEGIN
  IF d.follow_up->>'kind' = 'check' THEN
    PERFORM ask_for_a_person(p, 'the agent pushed nothing for the failed checks')
    WHERE d.phase <> 'Cancelled' AND coalesce(d.commit, d.follow_up->>'head') = d.follow_up->>'head';
  ELSIF d.phase <> 'Succeeded' THEN
    PERFORM comment_on_pull_request(s, format('%s: %s', d.phase, d.cause->>'reason'), NULL);
  ELSIF d.follow_up @> '{"has_summary": false}' AND jsonb_array_length(threads) = 1 AND d.reply <> '' THEN
    PERFORM answer_thread(s, threads->>0, d.reply) WHERE NOT answered @> threads;
  ELSIF d.follow_up @> '{"has_summary": true}' OR NOT answered @> threads THEN
    PERFORM comment_on_pull_request(s, CASE WHEN d.commit <> d.follow_up->>'head'
      THEN 'Pushed ' || left(d.commit, 12) ELSE 'Pushed nothing' END, d.reply);
  END IF;
END $$;

CREATE OR REPLACE FUNCTION on_pull_request_work_ended() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = NEW.session_id);
  p CONSTANT pull_requests := pull_request_of(s);
  answered jsonb := '[]'::jsonb;
BEGIN
  IF p.id IS NULL THEN
    RETURN NULL;
  ELSIF NEW.started_at IS NOT NULL THEN
    answered := release_answers(NEW);
  END IF;
  PERFORM read_soon(p.id);
  IF NEW.follow_up IS NOT NULL THEN
    PERFORM report_follow_up(NEW, s, p, answered) WHERE p.standing->>'state' = 'open';
  ELSE
    UPDATE pull_requests SET fix_tries = 0 WHERE id = p.id AND NEW.phase = 'Succeeded';
  END IF;
  PERFORM refresh_description(s, p)
  WHERE NEW.start_commit IS NOT NULL OR NEW.proposal IS NOT NULL OR (s.job AND NEW.commit IS NOT NULL AND NEW.queued_at > p.created_at);
  RETURN NULL;
END $$;
CREATE TRIGGER pull_request AFTER UPDATE OF finished_at ON dispatches FOR EACH ROW
  WHEN (OLD.finished_at IS NULL AND NEW.finished_at IS NOT NULL) EXECUTE FUNCTION on_pull_request_work_ended();

-- Returns why the current person may not act on a pull request, or null if they may. It also takes the locks.
CREATE OR REPLACE FUNCTION lock_open_pull_request(pull uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  p pull_requests;
BEGIN
  PERFORM lock_current_person();
  p := lock_pull_request(pull);
  RETURN CASE
    WHEN (sees_session(p.session_id) AND sees_room(room_of(p.session_id))) IS NOT TRUE THEN no_such('pull request')
    WHEN p.standing->>'state' <> 'open' THEN cause('PullRequestClosed', format('the pull request is %s', p.standing->>'state'))
  END;
END $$;

-- Anyone who sees a pull request may switch its follow-ups off. Switching them on spends its person's budget.
CREATE OR REPLACE FUNCTION app_switch_follow_ups(pull uuid, is_on boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_open_pull_request(pull);
  person CONSTANT uuid := required_person();
  p pull_requests := (SELECT mine FROM pull_requests mine WHERE id = pull);
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = p.session_id);
  needed CONSTANT uuid := (SELECT consenter FROM pull_request_rights WHERE id = pull);
BEGIN
  refusal := coalesce(refusal, CASE
    WHEN NOT is_on THEN NULL
    WHEN needed <> person THEN cause('NeedsConsent', format('only %s may switch follow-ups on here', email_of(needed)))
    WHEN needed IS NULL AND s.person_id <> person AND NOT is_admin(person) THEN
      cause('NotAnAdmin', format('only %s or an admin may switch follow-ups on', email_of(s.person_id))) END);
  IF refusal IS NOT NULL THEN
    RETURN refusal;
  END IF;
  UPDATE pull_requests SET is_switched_off = NOT is_on, allowed_by = CASE WHEN is_on THEN needed END
  WHERE id = pull AND (is_switched_off = is_on OR (is_on AND allowed_by IS DISTINCT FROM needed)) RETURNING * INTO p;
  IF FOUND THEN
    PERFORM audit_session('follow_ups.switched', s, person, jsonb_build_object('number', p.number, 'on', is_on));
    PERFORM tell_of_pull_request(p, format('%s switched follow-ups %s for pull request #%s.', email_of(person),
      CASE WHEN is_on THEN 'on' ELSE 'off' END, p.number));
    PERFORM CASE WHEN is_on THEN read_soon(pull) ELSE stop_follow_ups(p) END;
  END IF;
  RETURN NULL;
END $$;
CALL expose('app_switch_follow_ups', 'hangar_app');

-- No person may continue the branch of a job that had none, so its update has none either, and names who asked.
CREATE OR REPLACE FUNCTION app_update_branch(pull uuid, dispatch uuid, title text, prompt text, brief text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_open_pull_request(pull);
  s CONSTANT sessions := (SELECT mine FROM sessions mine JOIN pull_requests p ON p.session_id = mine.id WHERE p.id = pull);
  asker CONSTANT uuid := required_person();
  person CONSTANT uuid := CASE WHEN NOT s.job OR s.person_id IS NOT NULL THEN asker END;
BEGIN
  refusal := coalesce(refusal, queue_on_branch(s, dispatch, person, title, prompt, brief));
  IF refusal IS NULL AND person IS NULL THEN
    UPDATE dispatches SET follow_up = jsonb_build_object('kind', 'update', 'asked_by', email_of(asker)) WHERE id = dispatch;
    PERFORM audit_session('follow_up.started', s, asker, jsonb_build_object('number', s.pull_number, 'job', dispatch));
  END IF;
  RETURN refusal;
END $$;
CALL expose('app_update_branch', 'hangar_app');

-- Returns the id of the task that marks a draft as ready for review.
CREATE OR REPLACE FUNCTION app_mark_ready(pull uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal CONSTANT jsonb := lock_open_pull_request(pull);
  p CONSTANT pull_requests := (SELECT mine FROM pull_requests mine WHERE id = pull);
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = p.session_id);
BEGIN
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  PERFORM audit_session('pull_request.marked_ready', s, required_person(), jsonb_build_object('number', p.number));
  RETURN ok(to_jsonb(add_forge_task(s.repository, s.repository_identity, s.id, 'edit', jsonb_build_object('number', p.number))));
END $$;
CALL expose('app_mark_ready', 'hangar_app');
