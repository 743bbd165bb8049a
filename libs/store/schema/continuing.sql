-- Continuing an ended job or a closed session, in a new session on the same branch.

-- Returns the id of the current person's open session on the branch of `ended`, and opens one if there is none.
CREATE OR REPLACE FUNCTION continue_work(ended sessions, take boolean, title text, base text, companion text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := required_person();
  repo CONSTANT repositories := repository_of(ended);
  s sessions := draft_session(repo, person, ended.branch, base, take);
  existing_session uuid;
  refusal jsonb;
BEGIN
  IF (ended.person_id = person OR take) IS NOT TRUE THEN
    RETURN refused(cause('NotAnAdmin',
      format('only its own person may continue a %s, or an admin with take_branch', session_or_job(ended))));
  ELSIF repo.name IS NULL THEN
    RETURN refused(repository_gone(ended.repository));
  END IF;
  PERFORM lock_repository(repo.identity);
  SELECT id INTO existing_session FROM holds h JOIN sessions ON id = h.session_id
  WHERE h.repository_identity = repo.identity AND h.branch = s.branch AND person_id = person AND NOT job;
  IF FOUND THEN
    PERFORM note_continuation(ended, existing_session);
    RETURN ok(to_jsonb(existing_session));
  END IF;
  s.resource_name := web_name(s.id);
  s.reads := ended.reads;
  -- If the SandboxClass no longer allows the agent, the work goes on with the usual one, and without the old model.
  s.agent := CASE WHEN companion IS NOT NULL OR agent_not_allowed(ended.agent, repo.agents) IS NULL THEN ended.agent END;
  -- If Hangar named the branch and nothing ever created it, the name counts as newly generated, so the rules on named
  -- branches do not apply.
  refusal := open_session(s, repo, NOT is_reserved(s.branch)
    OR EXISTS (SELECT FROM creations WHERE repository_identity = repo.identity AND branch = s.branch), title, companion);
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  -- A person's unpushed work never goes to an admin who takes the branch. The work of a job with no person belongs to
  -- whoever continues it. A closed session's work needs no copy, since the next sandbox on the branch inherits it.
  INSERT INTO checkpoints (session_id, content)
  SELECT s.id, content FROM checkpoints WHERE ended.job AND session_id = ended.id AND coalesce(ended.person_id, person) = person;
  UPDATE sessions SET choice = ended.choice WHERE id = s.id AND ended.choice <> '{}' AND s.agent IS NOT DISTINCT FROM ended.agent;
  PERFORM note_merge(s, p) FROM pull_request_of(ended) p WHERE ended.job AND p.standing->>'state' = 'merged';
  PERFORM note_continuation(ended, s.id);
  RETURN ok(to_jsonb(s.id));
END $$;

CREATE OR REPLACE FUNCTION note_continuation(ended sessions, session uuid) RETURNS void LANGUAGE sql AS $$
  UPDATE sessions SET continued_in = room_of(session) WHERE id = ended.id;
  SELECT emit(room_of(ended.id), 'dispatch', ended.id) WHERE ended.job;
$$;

CREATE OR REPLACE FUNCTION app_continue_job(dispatch uuid, take boolean, title text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  ended sessions;
BEGIN
  PERFORM lock_current_person();
  SELECT * INTO ended FROM sessions WHERE id = dispatch AND job AND sees_dispatch(id);
  RETURN CASE
    WHEN ended.id IS NULL THEN refused(no_such('job'))
    WHEN ended.agentless IS NOT NULL THEN refused(no_agent())
    WHEN ended.state = 'open' THEN refused(cause('JobNotEnded', 'the job has not ended; wait for it, or cancel it'))
    ELSE continue_work(ended, take, CASE WHEN ended.private_room IS NULL THEN title ELSE ended.branch END, ended.base_branch, NULL)
    END;
END $$;
CALL expose('app_continue_job', 'hangar_app');

-- The new session has the old one's title, base, agent and model. It runs on the same machine, if the person may still use that.
CREATE OR REPLACE FUNCTION app_continue_session(session uuid, take boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := lock_current_person();
  ended CONSTANT sessions := (SELECT s FROM sessions s WHERE id = session AND NOT job AND state <> 'refused' AND sees_session(id));
BEGIN
  RETURN CASE
    WHEN ended.id IS NULL THEN refused(no_such('session'))
    WHEN ended.state = 'open' THEN refused(cause('SessionOpen', 'the session is still open; ask in its room'))
    ELSE continue_work(ended, take, (SELECT name FROM rooms WHERE session_id = ended.id),
      CASE WHEN ended.base_source = 'named' THEN ended.base_branch END,
      (SELECT name FROM companions WHERE id = ended.companion_id AND id = companion_for(name, person))) END;
END $$;
CALL expose('app_continue_session', 'hangar_app');
