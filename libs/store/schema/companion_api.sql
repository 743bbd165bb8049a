-- What hangar_app may do on a companion's behalf. Each function takes the hash of the companion's token
-- and reaches only that sandbox's session.

-- Authenticates a companion's token, and returns the id that its hangar_work notifications carry: that of its session,
-- its warm sandbox or its local companion. A pod's token is rejected if the request comes from outside the cluster.
CREATE OR REPLACE FUNCTION companion_caller(token bytea, outside boolean) RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce(session_id, id) FROM sandboxes
  WHERE companion_token_hash = token AND ended_at IS NULL AND (pod_name IS NULL OR NOT outside)
  UNION ALL SELECT id FROM companions WHERE token_hash = token AND revoked_at IS NULL
  LIMIT 1
); END $$;
CALL expose('companion_caller', 'hangar_app');

-- Locks the session of the token's sandbox, and returns the sandbox. The sandbox is read after the lock is taken, since
-- it may have ended during the wait.
CREATE OR REPLACE FUNCTION lock_sandbox(token bytea) RETURNS sandboxes LANGUAGE plpgsql AS $$
BEGIN
  PERFORM lock_session(session_id) FROM sandboxes WHERE companion_token_hash = token AND ended_at IS NULL;
  RETURN (SELECT sandboxes FROM sandboxes WHERE companion_token_hash = token AND ended_at IS NULL);
END $$;

-- Replaces a companion's token, which is allowed only before it joins. A pod's first token is in the environment of
-- every `kubectl exec`, where the agent could read it.
CREATE OR REPLACE FUNCTION companion_rotate(token bytea, successor bytea) RETURNS void LANGUAGE sql AS $$
  UPDATE sandboxes SET companion_token_hash = successor WHERE companion_token_hash = token AND isolation IS NULL
$$;
CALL expose('companion_rotate', 'hangar_app');

CREATE OR REPLACE FUNCTION revoked() RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('Revoked', 'this token is unknown or revoked, or its sandbox has ended')
$$;

-- Records the result of the companion's isolation check, and returns what it needs to set up its session. The result is
-- Ok(null) while the sandbox waits in a pool.
CREATE OR REPLACE FUNCTION join_sandbox(token bytea, isolated boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
  s sessions := lock_session(box.session_id);
  repo repositories := repository_of(s);
  refusal jsonb;
BEGIN
  IF box.id IS NULL THEN
    RETURN refused(revoked());
  END IF;
  box.isolation := CASE WHEN box.pod_name IS NULL THEN 'local' WHEN isolated THEN 'enforced'
    WHEN (box.settings->'isolation_waived')::boolean THEN 'waived' ELSE 'absent' END;
  UPDATE sandboxes SET isolation = box.isolation WHERE id = box.id AND isolation IS DISTINCT FROM box.isolation;
  refusal := CASE
    WHEN box.isolation = 'absent' THEN cause('NotIsolated',
      'the sandbox reached a port that its NetworkPolicy forbids, so this cluster does not enforce '
      'NetworkPolicy; no agent runs until it does')
    WHEN s.id IS NOT NULL AND repo.name IS NULL THEN repository_gone(s.repository)
    ELSE settle_agent(box) END;
  IF refusal IS NOT NULL THEN
    PERFORM end_sandbox(box.id, refusal);
    RETURN refused(refusal);
  ELSIF s.id IS NULL THEN
    RETURN ok(NULL);
  END IF;
  -- The Repository's defaultBranch may have been corrected since the session opened.
  IF s.base_source = 'default' AND s.base_branch <> repo.default_branch
    AND NOT EXISTS (SELECT FROM sandboxes WHERE session_id = s.id AND ready_at IS NOT NULL) THEN
    UPDATE sessions SET base_branch = repo.default_branch WHERE id = s.id RETURNING * INTO s;
  END IF;
  RETURN ok(jsonb_build_object(
    'session', s.id, 'agent', (SELECT agent FROM sessions WHERE id = s.id), 'clone_filter', repo.clone_filter, 'sparse_paths', repo.sparse_paths,
    'cost_so_far', (SELECT coalesce(sum((usage->'cost_usd')::numeric), 0) FROM dispatches WHERE session_id = s.id),
    'repository', jsonb_build_object('name', repo.name, 'url', repo.url),
    'also_read', ARRAY(SELECT jsonb_build_object('name', name, 'url', url) FROM repositories
      WHERE name = ANY (repo.also_read)),
    'branch', s.branch, 'base_branch', s.base_branch, 'base_is_default', s.base_branch = repo.default_branch,
    'base_is_protected', protection(s.repository_identity, s.base_branch) IS NOT NULL,
    'default_branch', repo.default_branch, 'setup', repo.setup, 'start', repo.start_script,
    'default_setup', CASE WHEN repo.self_service THEN 'auto' END, 'cache_key_files', repo.cache_key_files,
    'has_cached_clone', s.agentless IS NULL AND EXISTS (SELECT FROM usable_archives(repo) WHERE part = 'clone'),
    'settings', box.settings, 'choice', s.choice, 'all_project_settings', repo.all_project_settings,
    'secret_paths', CASE WHEN NOT repo.direct AND box.pod_name IS NOT NULL THEN repo.scan->'allow_paths' END,
    'protected_paths', CASE WHEN NOT repo.direct AND box.pod_name IS NOT NULL THEN protected_paths_of(repo.identity) ELSE '{}' END,
    'has_forge_tools', repo.forge <> 'Plain' AND box.pod_name IS NOT NULL, 'diff_commit', s.diff->'commit',
    'merged', CASE WHEN NOT s.merged ?| '{is_pending, is_settled}' THEN s.merged END,
    'direct', repo.direct AND box.pod_name IS NOT NULL,
    'job', (SELECT jsonb_build_object('check', repo.check_script, 'tries', repo.check_tries, 'agentless', s.agentless,
      'is_private', s.private_room IS NOT NULL, 'request', left(prompt, 1000)) FROM dispatches WHERE id = s.id AND s.job)));
END $$;

-- The first release's server calls this, and does not pass the agent or its upstream on. So the companion loses those
-- abilities if it had declared them through another replica.
CREATE OR REPLACE FUNCTION companion_join(token bytea, isolated boolean) RETURNS jsonb LANGUAGE sql AS $$
  UPDATE sandboxes SET abilities = array_remove(array_remove(abilities, 'codex'), 'upstreams')
  WHERE id = (SELECT id FROM lock_sandbox(token)) AND abilities && '{codex, upstreams}';
  SELECT join_sandbox(token, isolated);
$$;
CALL expose('companion_join(bytea, boolean)', 'hangar_app');

-- Joins, and also records the abilities that the companion declares.
CREATE OR REPLACE FUNCTION companion_join(token bytea, isolated boolean, declared text[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
BEGIN
  UPDATE sandboxes SET abilities = declared
  WHERE id = (SELECT id FROM lock_sandbox(token)) AND abilities IS DISTINCT FROM declared;
  RETURN join_sandbox(token, isolated);
END $$;
CALL expose('companion_join(bytea, boolean, text[])', 'hangar_app');

-- Checks the base branch again, and closes the session if it is now refused. The base was allowed when the session
-- opened, but no hold protects it. So a companion whose checkout starts from the base calls this after the clone, and
-- before it runs any command from the repository.
CREATE OR REPLACE FUNCTION companion_check_base(token bytea) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes;
  s sessions;
  refusal jsonb;
BEGIN
  -- The base is usually allowed, so check that first without a lock. Taking a row lock is a write, and its commit would
  -- have to wait for the disk.
  IF EXISTS (
    SELECT FROM sandboxes b JOIN sessions ON sessions.id = b.session_id
    WHERE companion_token_hash = token AND b.ended_at IS NULL
      AND base_branch_refusal(sessions.repository_identity, sessions.base_branch, sessions.person_id) IS NULL
  ) THEN
    RETURN NULL;
  END IF;
  box := lock_sandbox(token);
  s := lock_session(box.session_id);
  refusal := base_branch_refusal(s.repository_identity, s.base_branch, s.person_id);
  IF box.id IS NULL THEN
    RETURN revoked();
  ELSIF refusal IS NULL THEN
    RETURN NULL;
  ELSIF s.took_branch THEN
    PERFORM audit_session('session.branch_override', s, s.person_id, refusal);
    RETURN NULL;
  END IF;
  PERFORM audit_session('session.branch_refused', s, s.person_id, refusal);
  PERFORM close_session(s.id, NULL, refusal);
  RETURN refusal;
END $$;
CALL expose('companion_check_base', 'hangar_app');

CREATE OR REPLACE FUNCTION companion_fail(token bytea, why jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
BEGIN
  PERFORM end_sandbox(box.id, why);
  -- A session's base cannot be changed, so a new session whose own choice of base is missing could never start.
  PERFORM close_session(s.id, NULL, why) FROM sessions s
  WHERE id = box.session_id AND base_source IS DISTINCT FROM 'default'
    -- The companions of every release begin their message with these words.
    AND why->>'reason' = 'CloneFailed' AND starts_with(why->>'message', 'the repository has no branch ')
    AND base_branch <> (repository_of(s)).default_branch
    AND NOT EXISTS (SELECT FROM sandboxes WHERE session_id = s.id AND ready_at IS NOT NULL);
END $$;
CALL expose('companion_fail', 'hangar_app');

CREATE OR REPLACE FUNCTION companion_show_setup(token bytea, output text) RETURNS void LANGUAGE sql AS $$
  UPDATE sandboxes SET setup_output = output WHERE id = (SELECT id FROM lock_sandbox(token)) AND ready_at IS NULL
$$;
CALL expose('companion_show_setup', 'hangar_app');

-- Records whether some work exists only on the sandbox's disk. Such a sandbox is not suspended or replaced.
CREATE OR REPLACE FUNCTION companion_hold_work(token bytea, holding boolean) RETURNS void LANGUAGE sql AS $$
  UPDATE sandboxes SET holds_work = holding WHERE id = (SELECT id FROM lock_sandbox(token))
$$;
CALL expose('companion_hold_work', 'hangar_app');

-- Returns the session's next turn and marks it as running, or returns null if there is none. The first claim also marks
-- the sandbox as ready. Every claim returns the same turn until it finishes, so a lost response loses no turn.
-- `passes_options` is false for a server that would drop a turn's options on their way to the companion.
CREATE OR REPLACE FUNCTION companion_claim(token bytea, passes_options boolean) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
  turn dispatches;
  missing text;
BEGIN
  IF box.isolation IS NULL OR box.session_id IS NULL THEN
    RETURN NULL;
  END IF;
  UPDATE sandboxes SET ready_at = now() WHERE id = box.id AND ready_at IS NULL;
  -- The person who asked for a turn may have lost access while it was queued.
  UPDATE dispatches d SET phase = 'Cancelled', cause = asker_refusal(s, d.person_id), finished_at = now()
  FROM sessions s WHERE s.id = box.session_id AND d.session_id = s.id AND finished_at IS NULL
    AND phase = 'Queued' AND asker_refusal(s, d.person_id) IS NOT NULL;
  LOOP
    SELECT * INTO turn FROM dispatches WHERE session_id = box.session_id AND finished_at IS NULL
    ORDER BY phase = 'Running' DESC, options ? 'is_requeued' DESC, position LIMIT 1;
    IF NOT FOUND THEN
      RETURN NULL;
    END IF;
    IF NOT passes_options AND needs_options(turn) THEN
      PERFORM refuse_for_old_server(turn);
      RETURN NULL;
    END IF;
    missing := missing_abilities(box, turn);
    EXIT WHEN missing IS NULL OR turn.phase = 'Running';
    IF replace_or_refuse(box, turn, missing) THEN
      RETURN NULL;
    END IF;
  END LOOP;
  UPDATE sandboxes SET setup_output = NULL, notices = '{}' WHERE id = box.id AND (setup_output IS NOT NULL OR notices <> '{}');
  -- The notes wait for another turn if this one's brief may not reach the model.
  IF turn.phase = 'Queued' AND NOT turn.options ? 'undo' AND NOT turn.options @> '{"is_command": true}' THEN
    turn.brief := brief_with_notes(turn);
  END IF;
  UPDATE dispatches SET phase = 'Running', sandbox_id = box.id, started_at = now()
  WHERE id = turn.id AND phase = 'Queued';
  RETURN jsonb_build_object('id', turn.id, 'brief', turn.brief, 'asker', email_of(turn.person_id),
    'options', (SELECT choice FROM sessions WHERE id = box.session_id) || turn.options,
    'command', CASE WHEN turn.options @> '{"is_command": true}' THEN turn.prompt END,
    'files', files_of_turn(turn), 'undo', turn.options->'undo',
    'last_seen', (SELECT t.commit FROM sessions s JOIN branch_tips t USING (repository_identity, branch)
      WHERE s.id = box.session_id));
END $$;
CALL expose('companion_claim(bytea, boolean)', 'hangar_app');

CREATE OR REPLACE FUNCTION companion_claim(token bytea) RETURNS jsonb LANGUAGE sql AS $$
  SELECT companion_claim(token, false)
$$;
CALL expose('companion_claim(bytea)', 'hangar_app');

-- Returns the dispatch if the token's sandbox claimed it and has not ended. The dispatch may have finished since.
CREATE OR REPLACE FUNCTION claimed_dispatch(token bytea, dispatch uuid) RETURNS dispatches LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT d FROM dispatches d JOIN sandboxes box ON box.id = d.sandbox_id
  WHERE d.id = dispatch AND box.companion_token_hash = token AND box.ended_at IS NULL
); END $$;

CREATE OR REPLACE FUNCTION not_claimed() RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotClaimed', 'this companion is not running that dispatch')
$$;

-- Stores a batch of console events under their numbers. A null stands for an event of a kind that the server skipped.
CREATE OR REPLACE FUNCTION companion_add_events(token bytea, dispatch uuid, first_number bigint, events jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  turn dispatches := claimed_dispatch(token, dispatch);
BEGIN
  IF turn.phase IS DISTINCT FROM 'Running' THEN
    RETURN refused(not_claimed());
  END IF;
  INSERT INTO console_events (dispatch_id, number, event)
  SELECT turn.id, first_number + ordinality - 1, value FROM jsonb_array_elements(events) WITH ORDINALITY
  WHERE value <> 'null'
  ON CONFLICT DO NOTHING;
  RETURN ok(jsonb_build_object('cancel', turn.cancel_requested, 'inbox', unread_items(turn.id),
    'notices', (SELECT notices FROM sandboxes WHERE id = turn.sandbox_id)));
END $$;
CALL expose('companion_add_events', 'hangar_app');

-- Stores the batches of many turns in one commit, and returns the answer to each. A batch that would have to wait for a
-- lock is left out and answered with null, so that one busy room cannot hold up the others or cause a deadlock.
CREATE OR REPLACE FUNCTION companion_add_batches(batches jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  batch jsonb;
  room uuid;
  answers jsonb[] := ARRAY[]::jsonb[];
BEGIN
  FOR batch IN SELECT * FROM jsonb_array_elements(batches) LOOP
    SELECT room_of(session_id) INTO room FROM dispatches WHERE id = (batch->>'dispatch')::uuid FOR KEY SHARE SKIP LOCKED;
    PERFORM FROM rooms WHERE id = room FOR NO KEY UPDATE SKIP LOCKED;
    answers := array_append(answers, CASE WHEN FOUND THEN companion_add_events(decode(batch->>'token', 'hex'),
      (batch->>'dispatch')::uuid, (batch->'first_number')::bigint, batch->'events') END);
  END LOOP;
  RETURN to_jsonb(answers);
END $$;
CALL expose('companion_add_batches', 'hangar_app');

-- Records that the branch changed outside Hangar, and appends a note about it to the brief (the agent's full prompt),
-- at most once per turn. Returns the brief, so that the agent receives exactly what is stored.
CREATE OR REPLACE FUNCTION companion_note_change(token bytea, dispatch uuid, change jsonb, news jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
  s sessions := lock_session(box.session_id);
  turn dispatches := claimed_dispatch(token, dispatch);
BEGIN
  IF turn.phase IS DISTINCT FROM 'Running' THEN
    RETURN refused(not_claimed());
  ELSIF turn.outside_change IS NULL THEN
    UPDATE dispatches SET outside_change = news, brief = brief || E'\n\nNote from Hangar: ' || (news->>'message')
    WHERE id = turn.id RETURNING * INTO turn;
    PERFORM note_tip(s.repository_identity, s.branch, change->>'commit', now());
    PERFORM audit_push('branch.outside_change', box.id, turn.id, NULL, 'refs/heads/' || s.branch, NULL, NULL, change);
  END IF;
  RETURN ok(to_jsonb(turn.brief));
END $$;
CALL expose('companion_note_change', 'hangar_app');

-- Records the companion's report of a finished turn. A job that pushed a commit keeps running until its pull request is
-- opened, if its forge has pull requests. A repeated report succeeds and changes nothing.
CREATE OR REPLACE FUNCTION companion_finish(token bytea, dispatch uuid, report jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  box sandboxes := lock_sandbox(token);
  s sessions := lock_session(box.session_id);
  turn dispatches := claimed_dispatch(token, dispatch);
BEGIN
  IF turn.id IS NULL THEN
    RETURN not_claimed();
  ELSIF turn.phase <> 'Running' THEN
    RETURN NULL;
  ELSIF box.isolation = 'local' OR (repository_of(s)).direct THEN
    PERFORM note_reported_push(box, turn.id, report->>'commit');
  END IF;
  -- The companion does not know that the close is why its turn was cancelled, or its pod deleted.
  IF s.closing IS NOT NULL AND report->'cause'->>'reason' IN ('Cancelled', 'PodDeleted') THEN
    report := report || jsonb_build_object('phase', 'Cancelled', 'cause', cause(s.closing->'cause'->>'reason',
      concat(s.closing->'cause'->>'message', '; ', report->'cause'->>'message')));
  END IF;
  -- A turn that only plans does not look for unpushed work, so what the last turn reported still holds.
  PERFORM note_work(s, report) WHERE NOT is_plan(turn);
  UPDATE dispatches SET reply = report->>'reply', commit = report->>'commit', usage = nullif(report->'usage', 'null'),
    start_commit = report->>'start_commit'
  WHERE id = dispatch;
  IF s.job AND report->>'commit' IS NOT NULL AND (repository_of(s)).forge <> 'Plain' THEN
    PERFORM end_sandbox(box.id, cause('Delivered', 'the job has pushed its work'));
    PERFORM ask_for_pull_request(s, s.person_id, report->'cause'->>'message', report->'check');
  ELSE
    PERFORM end_dispatches(s.id, ARRAY['Running'], report->>'phase', report->'cause');
    PERFORM post_notice(s.id, notice, turn.id) FROM jsonb_array_elements_text(report->'notices') notice;
    PERFORM note_for_agent(s.id, report->>'note_for_agent') WHERE report->>'note_for_agent' IS NOT NULL;
    PERFORM finish_closing(s.id);
  END IF;
  RETURN NULL;
END $$;
CALL expose('companion_finish', 'hangar_app');
