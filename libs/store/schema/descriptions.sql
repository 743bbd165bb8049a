-- The material for a pull request's title and description, which the gateway turns into text.

CREATE OR REPLACE FUNCTION page_of(s sessions) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN s.job THEN '/jobs/' || s.id ELSE '/rooms/' || room_of(s.id) END
$$;

-- Tells of the work on a session's branch. A job from a private room has no room of its own, so its story is null, and
-- nothing that was said in the private room reaches the forge.
CREATE OR REPLACE FUNCTION story_of(s sessions, checked jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
  WITH work AS (
    SELECT d.*, d.commit IS DISTINCT FROM lag(d.commit) OVER (ORDER BY d.position) AS has_pushed
    FROM sessions e JOIN dispatches d ON d.session_id = e.id
    WHERE (e.repository_identity, e.branch) = (s.repository_identity, s.branch) AND e.private_room IS NULL
      AND (e.id = s.id OR e.pull_number = s.pull_number) AND d.branch IS NULL
      AND (d.commit IS NOT NULL OR (d.phase = 'Succeeded' AND d.proposal IS NOT NULL))
  ), steps AS (
    SELECT position, left(prompt, 9000) AS request, CASE WHEN phase <> 'Failed' THEN left(reply, 9000) END AS summary
    FROM work WHERE has_pushed AND commit IS NOT NULL AND follow_up IS NULL AND prompt <> '')
  SELECT jsonb_build_object('title', name, 'is_titled', name <> s.resource_name AND s.merged IS NULL,
    'issue', s.issue, 'check', checked,
    -- A turn that failed and pushed nothing describes work that the branch lacks.
    'proposal', (SELECT proposal FROM work WHERE proposal IS NOT NULL
      AND (phase = 'Succeeded' OR start_commit IS NOT NULL OR id = session_id) ORDER BY position DESC LIMIT 1),
    'steps', ARRAY(SELECT jsonb_build_object('request', request, 'summary', summary) FROM steps ORDER BY position LIMIT 100),
    -- The first release's gateway reads only these two.
    'request', (SELECT request FROM steps ORDER BY position LIMIT 1),
    'summary', (SELECT summary FROM steps ORDER BY position LIMIT 1))
  FROM rooms WHERE session_id = s.id
$$;

-- Queues the task that brings a pull request's title and description up to date, if Hangar wrote them.
CREATE OR REPLACE FUNCTION refresh_description(s sessions, p pull_requests) RETURNS void LANGUAGE sql AS $$
  SELECT add_forge_task(s.repository, s.repository_identity, s.id, 'edit', jsonb_build_object('number', p.number,
    -- A session runs no check, so after one the description no longer says that the check passed.
    'proposal', p.opening - CASE WHEN s.job THEN '' ELSE 'outcome' END || jsonb_build_object('story', story
      || CASE WHEN p.opening->>'title' IS NULL THEN '{}' ELSE jsonb_build_object('title', p.opening->'title', 'is_titled', true) END)))
  FROM story_of(s, p.opening->'check') story
  WHERE story IS NOT NULL AND p.written IS NOT NULL AND p.standing->>'state' = 'open'
$$;

-- Applies the result of a task that edited a pull request.
CREATE OR REPLACE FUNCTION note_edit(t forge_tasks, outcome jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  p pull_requests;
BEGIN
  UPDATE pull_requests SET written = coalesce(nullif(outcome->'written', 'null'), written)
  WHERE repository_identity = t.repository_identity AND number = (t.work->'edit'->'number')::bigint RETURNING * INTO p;
  PERFORM read_soon(p.id);
  PERFORM tell_of_pull_request(p, format('Pull request #%s could not be %s: %s', p.number,
    CASE WHEN t.work->'edit' ? 'proposal' THEN 'given its new description' ELSE 'marked ready' END, outcome->>'trouble'))
  WHERE outcome->>'trouble' IS NOT NULL;
END $$;
