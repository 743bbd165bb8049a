-- The tools with which the agent reads its repository's forge, and writes to its own pull request.

-- Returns what the sandbox's tools may do. They can be listed at any time, and used only during a dispatch.
CREATE OR REPLACE FUNCTION gateway_tool_access(token bytea) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
  box CONSTANT sandboxes := agents_sandbox(token);
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = box.session_id);
  repo CONSTANT repositories := repository_of(s);
BEGIN
  RETURN CASE
    WHEN box.id IS NULL THEN refused(revoked())
    WHEN s.agentless IS NOT NULL THEN refused(no_agent())
    WHEN repo.name IS NULL THEN refused(repository_gone(s.repository))
    WHEN repo.forge = 'Plain' THEN refused(no_pull_requests(repo))
    ELSE ok(sandbox_context(box) || jsonb_build_object('repository', on_forge(repo), 'may_read', repo.forge_tools,
      'own_pull_request', s.pull_number)) END;
END $$;
CALL expose('gateway_tool_access', 'hangar_gateway');

CREATE OR REPLACE FUNCTION answer_thread(s sessions, thread text, answer text) RETURNS uuid LANGUAGE sql AS $$
  SELECT add_forge_task(s.repository, s.repository_identity, s.id, 'answer',
    jsonb_build_object('number', s.pull_number, 'thread', thread, 'text', left(answer, 20000)))
$$;

-- An answer may say that something is mended, so it is held until its dispatch has succeeded, and is dropped otherwise.
-- Returns the threads whose answers were released.
CREATE OR REPLACE FUNCTION release_answers(d dispatches) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  threads jsonb;
BEGIN
  WITH held AS (
    UPDATE forge_tasks t SET due_at = now(), created_at = clock_timestamp(), work = CASE WHEN d.phase = 'Succeeded' THEN work END
    WHERE session_id = d.session_id AND work IS NOT NULL AND due_at = 'infinity' RETURNING work->'answer'->'thread' AS thread)
  SELECT jsonb_agg(thread) INTO threads FROM held;
  PERFORM pg_notify('hangar_forge', '') WHERE threads IS NOT NULL;
  PERFORM post_notice(d.session_id, 'the agent''s answers were not posted on the pull request, since its work did not succeed', d.id)
  WHERE threads IS NOT NULL AND d.phase <> 'Succeeded';
  RETURN coalesce(threads, '[]');
END $$;

-- Allows and audits one use of a tool, and carries out a write. Returns a refusal, or null. `subject` goes to the audit
-- log. `content` is {title, body} for describe_pull_request, {thread, body} for answer_thread, and null for a read.
CREATE OR REPLACE FUNCTION gateway_use_tool(token bytea, tool text, subject jsonb, content jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := lock_session((agents_sandbox(token)).session_id);
  box CONSTANT sandboxes := agents_sandbox(token);
  d CONSTANT dispatches := running_dispatch(box);
  is_write CONSTANT boolean := content IS NOT NULL;
  deed CONSTANT text := CASE WHEN is_write THEN 'forge.written' ELSE 'forge.read' END;
  refusal jsonb;
  task uuid;
BEGIN
  refusal := CASE
    WHEN box.id IS NULL THEN revoked()
    WHEN d.id IS NULL THEN cause('NoDispatch', 'a sandbox may use the forge only while a dispatch runs in it')
    -- The credential's rate limit is shared with everyone else's work.
    WHEN (SELECT count(*) FROM audit_log WHERE dispatch_id = d.id AND action = deed) >= 100 THEN
      cause('ToolRefused', 'one dispatch may read the forge 100 times, and write to it 100 times')
    WHEN NOT is_write THEN CASE WHEN (repository_of(s)).forge_tools IS NOT TRUE THEN
      cause('ToolRefused', 'reading the forge is off; forgeTools: true on the Repository turns it on') END
    WHEN is_plan(d) THEN cause('PlanOnly', 'this turn only plans, so it may not write to the forge')
    WHEN s.private_room IS NOT NULL AND (tool <> 'answer_thread' OR d.follow_up IS NULL) THEN
      cause('ToolRefused', 'this job is from a private room, whose words do not go to the forge')
    WHEN tool = 'answer_thread' AND (pull_request_of(s)).id IS NULL THEN
      cause('ToolRefused', 'this branch has no pull request') END;
  IF refusal IS NOT NULL THEN
    RETURN refusal;
  ELSIF tool = 'describe_pull_request' THEN
    UPDATE dispatches SET proposal = content WHERE id = d.id;
  ELSIF tool = 'answer_thread' THEN
    task := answer_thread(s, content->>'thread', content->>'body');
    UPDATE forge_tasks SET due_at = 'infinity' WHERE id = task;
  END IF;
  PERFORM audit_push(deed, box.id, d.id, NULL, NULL, NULL, NULL, subject || jsonb_build_object('tool', tool));
  RETURN NULL;
END $$;
CALL expose('gateway_use_tool', 'hangar_gateway');
