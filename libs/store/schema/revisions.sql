-- Editing and removing messages. The old text leaves the message, and every copy that Hangar has stored of it.
--
-- Only the server can clean a text, so it passes each one with the forms in which Hangar stores it. `Forms` in
-- libs/domain/src/revision.rs describes those.

-- Replaces the background items of a brief that have one of these forms. A long item is known by its ends, since its
-- middle may have been cut. The first release cut its end instead.
CREATE OR REPLACE FUNCTION with_remark_replaced(brief text, forms jsonb, replacement text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(replace(brief, '<hangar-context>' || block, '<hangar-context>' || (
    SELECT string_agg(CASE WHEN EXISTS (SELECT FROM jsonb_array_elements_text(forms) form
        WHERE item = form OR (octet_length(item) > 2000 AND left(item, 200) = left(form, 200)
          AND (right(item, 200) = right(form, 200) OR right(item, 1) = '…')))
      THEN replacement ELSE item END, E'\n- ' ORDER BY place)
    FROM string_to_table(block, E'\n- ') WITH ORDINALITY items (item, place))), brief)
  FROM split_part(split_part(brief, '<hangar-context>', 2), E'\n</hangar-context>', 1) block
$$;

-- In a job's brief, an answer also quotes its question, which the room's message does not.
CREATE OR REPLACE FUNCTION without_quotations(body text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT regexp_replace(body, '^>.*$|\s', '', 'gn')
$$;

-- Replaces a brief's first request or, if `steering` is given, the later requests that have that text.
CREATE OR REPLACE FUNCTION with_request_replaced(brief text, steering text, replacement text) RETURNS text
LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(string_agg(CASE
    WHEN CASE WHEN steering IS NULL THEN place = 2 ELSE place > 2 AND without_quotations(request) = without_quotations(steering) END
    THEN replacement || substr(part, length(request) + 1) ELSE part END, E'<hangar-request>\n' ORDER BY place), brief)
  FROM string_to_table(brief, E'<hangar-request>\n') WITH ORDINALITY parts (part, place),
    split_part(part, E'\n</hangar-request>', 1) request
$$;

CREATE OR REPLACE FUNCTION sessions_of_room(room uuid) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
  SELECT session_id FROM rooms WHERE id = room AND session_id IS NOT NULL
  UNION ALL SELECT id FROM sessions WHERE private_room = room
$$;

-- Lists a job, the other jobs and sessions on its branch, and the sessions that continued those on any branch.
CREATE OR REPLACE FUNCTION successors_of(job uuid) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
  WITH RECURSIVE found (id, continued_in) AS (
    SELECT s.id, s.continued_in FROM sessions j JOIN sessions s USING (repository_identity, branch) WHERE j.id = $1
    UNION SELECT s.id, s.continued_in FROM found JOIN rooms r ON r.id = found.continued_in JOIN sessions s ON s.id = r.session_id)
  SELECT id FROM found
$$;

-- Locks all that may hold a copy of a message, and returns it. Returns null if the current person may not see it.
CREATE OR REPLACE FUNCTION lock_message(message uuid) RETURNS messages LANGUAGE plpgsql AS $$
DECLARE
  room CONSTANT uuid := (SELECT room_id FROM messages WHERE id = message AND sees_room(room_id)
    AND (author_kind = 'user' OR dispatch_id IS NULL OR sees_dispatch(dispatch_id)));
BEGIN
  PERFORM lock_current_person();
  -- A job's request also has copies in the sessions and jobs that follow it, and in its pull request.
  PERFORM lock_repository(repository_identity) FROM sessions WHERE id = (SELECT dispatch_id FROM messages WHERE id = message);
  PERFORM FROM sessions WHERE id IN (SELECT sessions_of_room(room) UNION SELECT successors_of(dispatch_id) FROM messages WHERE id = message)
  ORDER BY id FOR NO KEY UPDATE;
  PERFORM FROM rooms WHERE id = room FOR NO KEY UPDATE;
  RETURN (SELECT m FROM messages m WHERE id = message AND room_id = room);
END $$;

-- Replaces a message in the briefs that quote it as background. A dispatch that has not started gets the text `fresh`, if
-- there is one. Returns true if one of the others had it.
CREATE OR REPLACE FUNCTION replace_remark(m messages, stale jsonb, fresh jsonb) RETURNS boolean LANGUAGE sql AS $$
  WITH revised AS (
    SELECT d.id, with_remark_replaced(d.brief, stale->'remarks', coalesce(
      CASE WHEN d.phase = 'Queued' THEN fresh->'remarks'->>(d.person_id IS DISTINCT FROM m.author_id)::integer END,
      format('%s said: [this message was %s]', email_of(m.author_id), CASE WHEN fresh IS NULL THEN 'removed' ELSE 'edited later' END)
    )) AS brief
    FROM dispatches d WHERE session_id IN (SELECT sessions_of_room(m.room_id)) AND queued_at >= m.created_at
  ), changed AS (
    UPDATE dispatches d SET brief = revised.brief FROM revised WHERE d.id = revised.id AND d.brief <> revised.brief
    RETURNING d.id, d.started_at, emit(m.room_id, 'dispatch', d.id))
  SELECT EXISTS (SELECT FROM changed WHERE started_at IS NOT NULL)
$$;

-- Lists a dispatch and the turns that tried it again, which have copies of its brief.
CREATE OR REPLACE FUNCTION tries_of(d dispatches) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
  SELECT id FROM dispatches WHERE session_id = d.session_id AND coalesce(retry_of, id) = coalesce(d.retry_of, d.id)
$$;

-- Renames the rooms and the pull request that took their name from a request, which includes continuations.
CREATE OR REPLACE FUNCTION replace_title(job sessions, stale text, fresh text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  room uuid;
BEGIN
  FOR room IN UPDATE rooms SET name = fresh WHERE name = stale AND session_id IN (SELECT successors_of(job.id)) RETURNING id LOOP
    PERFORM emit(room, 'room');
  END LOOP;
  UPDATE pull_requests SET opening = opening || jsonb_build_object('title', fresh)
  WHERE (repository_identity, branch) = (job.repository_identity, job.branch) AND opening->>'title' = stale;
END $$;

-- A pull request's description tells of requests and replies, so it is written again without the removed one.
CREATE OR REPLACE FUNCTION retell_story(s sessions) RETURNS void LANGUAGE sql AS $$
  UPDATE forge_tasks SET work = jsonb_set(work, '{pull_request, story}', story_of(s, work->'pull_request'->'story'->'check'))
  WHERE session_id = s.id AND work ? 'pull_request' AND s.private_room IS NULL;
  SELECT refresh_description(latest, p) FROM pull_request_of(s) p JOIN sessions latest ON latest.id = p.session_id;
$$;

-- Removes the copies of a message that asked for the dispatch `d`. Returns true if the agent had been given it.
CREATE OR REPLACE FUNCTION remove_request(d dispatches, stale jsonb) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = d.session_id);
BEGIN
  -- The message of a retry has none of the request's text.
  IF d.retry_of IS NOT NULL THEN
    PERFORM cancel_dispatch(d.id) WHERE d.phase = 'Queued';
    RETURN false;
  END IF;
  UPDATE dispatches SET prompt = '', brief = with_request_replaced(brief, NULL, '[this request was removed]')
  WHERE id IN (SELECT tries_of(d));
  PERFORM replace_title(s, stale->>'title', CASE WHEN s.job THEN 'A job' ELSE 'A session' END);
  -- A job for an issue is named after the issue's heading, which its request quotes.
  PERFORM replace_title(s, name, 'A job') FROM rooms
  WHERE session_id = s.id AND s.issue IS NOT NULL AND strpos(stale->>'body', rtrim(name, '…')) > 0;
  -- A job that follows up on a pull request is told of the request that led to it, on one line.
  UPDATE dispatches SET brief = with_remark_replaced(brief, jsonb_build_array(stale->'purpose'), '[an earlier request was removed]')
  WHERE s.job AND follow_up IS NOT NULL AND id IN (SELECT successors_of(s.id));
  PERFORM cancel_dispatch(id) FROM dispatches WHERE id IN (SELECT tries_of(d)) AND phase = 'Queued';
  PERFORM retell_story(s) WHERE d.started_at IS NOT NULL;
  RETURN EXISTS (SELECT FROM dispatches WHERE id IN (SELECT tries_of(d)) AND started_at IS NOT NULL);
END $$;

CREATE OR REPLACE FUNCTION tool_call_ids(d dispatches, names text[]) RETURNS SETOF text LANGUAGE sql STABLE AS $$
  SELECT event->>'id' FROM console_events WHERE dispatch_id = d.id AND event->>'kind' = 'tool_call' AND event->>'name' = ANY (names)
$$;

-- Removes the copies of steering or of an answer. If the agent has yet to read it, it gets the mark instead.
CREATE OR REPLACE FUNCTION remove_steering(m messages, d dispatches) RETURNS void LANGUAGE sql AS $$
  UPDATE dispatches SET brief = with_request_replaced(brief, m.body, '[this message was removed]') WHERE id IN (SELECT tries_of(d));
  UPDATE inbox SET brief = with_request_replaced(brief, NULL, '[this message was removed]'),
    answer = answer || jsonb_build_object('texts', ARRAY(
      SELECT with_request_replaced(given, NULL, '[this answer was removed]') FROM jsonb_array_elements_text(answer->'texts') given))
  WHERE dispatch_id = d.id AND message_id = m.id AND brief IS NOT NULL;
  -- Claude Code repeats an answer in its tool's result. The turn's other answers lose that copy too, and stay in the room.
  UPDATE console_events SET event = event || '{"output": "[an answer in this turn was removed]"}'
  WHERE dispatch_id = d.id AND event->>'kind' = 'tool_result' AND event->>'id' IN (SELECT tool_call_ids(d, '{AskUserQuestion}'))
    AND EXISTS (SELECT FROM audit_log WHERE dispatch_id = d.id AND action = 'dispatch.answered' AND detail->>'message' = m.id::text);
$$;

-- Removes the copies of the agent's reply: in its dispatch, in the console, and in a turn that approved it as a plan.
CREATE OR REPLACE FUNCTION remove_reply(m messages, d dispatches) RETURNS void LANGUAGE sql AS $$
  UPDATE dispatches SET reply = NULL WHERE id = d.id;
  DELETE FROM console_events WHERE dispatch_id = d.id AND (event->>'kind' = 'text_delta'
    OR (event->>'kind' = 'text' AND strpos(m.body, btrim(left(event->>'text', 200), E' \n')) > 0));
  -- A turn that only plans may write one file, which is the plan.
  DELETE FROM console_events WHERE dispatch_id = d.id AND is_plan(d)
    AND event->>'id' IN (SELECT tool_call_ids(d, '{Write, Edit, ExitPlanMode}'));
  WITH approvals AS (
    UPDATE dispatches SET brief = with_request_replaced(brief, NULL, '[the approved plan was removed]')
    WHERE session_id = d.session_id AND coalesce(retry_of, id) IN (
      SELECT (detail->>'turn')::uuid FROM audit_log WHERE dispatch_id = d.id AND action = 'plan.approved')
    RETURNING id, phase)
  SELECT cancel_dispatch(id) FROM unnest(ARRAY(SELECT id FROM approvals WHERE phase = 'Queued')) id;
  SELECT retell_story(s) FROM sessions s WHERE id = d.session_id;
$$;

-- The audit log has no retention, and admins read it, so it gets none of the text.
CREATE OR REPLACE FUNCTION announce_revision(action text, m messages, d dispatches) RETURNS void LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, repository, repository_identity, branch, session_id, dispatch_id, detail)
  SELECT action, email_of(required_person()), s.repository, s.repository_identity, s.branch, s.id, d.id,
    jsonb_build_object('message', m.id, 'room', r.id, 'author', coalesce(email_of(m.author_id), m.author_kind))
  FROM rooms r LEFT JOIN sessions s ON s.id = r.session_id WHERE r.id = m.room_id;
  SELECT emit(m.room_id, 'changed', m.id);
  SELECT emit(m.room_id, 'dispatch', id) FROM tries_of(d) id;
$$;

CREATE OR REPLACE FUNCTION changed_meanwhile() RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('MessageChanged', 'the message has just been changed; look at it, and try again')
$$;

-- Removing a message again changes nothing.
CREATE OR REPLACE FUNCTION app_remove_message(message uuid, stale jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  actor CONSTANT uuid := required_person();
  m CONSTANT messages := lock_message(message);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = m.dispatch_id);
  was_seen boolean;
BEGIN
  IF m.id IS NULL THEN
    RETURN no_such('message');
  ELSIF m.author_kind = 'system' THEN
    RETURN cause('NotTheAuthor', 'the messages that Hangar itself writes cannot be removed');
  ELSIF m.author_id IS DISTINCT FROM actor AND NOT owns_room(m.room_id, actor)
    AND NOT (is_admin(actor) AND EXISTS (SELECT FROM rooms WHERE id = m.room_id AND session_id IS NOT NULL)) THEN
    RETURN cause('NotTheAuthor', 'only its author may remove a message, or an owner of a private room, or an admin in a session''s room');
  ELSIF m.removed_at IS NOT NULL THEN
    RETURN NULL;
  ELSIF m.body <> stale->>'body' THEN
    RETURN changed_meanwhile();
  END IF;

  IF m.author_kind = 'agent' THEN
    -- A message with no text only hands over a file.
    PERFORM remove_reply(m, d) WHERE m.body <> '';
    was_seen := true;
  ELSIF d.id IS NULL THEN
    was_seen := replace_remark(m, stale, NULL);
  ELSIF d.message_id = m.id THEN
    was_seen := remove_request(d, stale);
  ELSE
    PERFORM remove_steering(m, d);
    was_seen := m.delivery <> 'missed';
  END IF;
  was_seen := was_seen OR EXISTS (SELECT FROM dispatches WHERE session_id IN (SELECT sessions_of_room(m.room_id))
    AND started_at IS NOT NULL AND attachments && ARRAY(SELECT id FROM attachments WHERE message_id = m.id));
  DELETE FROM attachments WHERE message_id = m.id;
  DELETE FROM reactions WHERE message_id = m.id;
  DELETE FROM mentions WHERE message_id = m.id;
  UPDATE messages SET body = '', removed_at = now(), removed_by = actor, seen_by_agent = seen_by_agent OR was_seen WHERE id = m.id;
  PERFORM announce_revision('message.removed', m, d);
  RETURN NULL;
END $$;
CALL expose('app_remove_message', 'hangar_app');

-- Returns why the message that belongs to the dispatch `d` cannot be edited, or null if it is a request that has not run.
CREATE OR REPLACE FUNCTION request_edit_refusal(m messages, d dispatches) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE
    -- A job's sandbox learns the request as soon as it starts.
    WHEN d.message_id <> m.id OR EXISTS (SELECT FROM dispatches WHERE id IN (SELECT tries_of(d)) AND started_at IS NOT NULL)
      OR EXISTS (SELECT FROM sandboxes WHERE session_id = d.id)
    THEN cause('AlreadyRan', 'the agent already has this request, so it cannot be edited; send another, or remove this one')
    WHEN d.follow_up IS NOT NULL OR d.retry_of IS NOT NULL OR d.resource_name <> web_name(d.id)
      OR strpos(d.brief, E'<hangar-request>\n' || m.body || E'\n</hangar-request>') = 0
    THEN cause('NotTheAuthor', 'this request was not written in the room, so it cannot be edited; cancel it instead') END
$$;

-- An edit never starts a turn. A request that is still queued runs with its new text.
CREATE OR REPLACE FUNCTION app_edit_message(message uuid, stale jsonb, fresh jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  m CONSTANT messages := lock_message(message);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = m.dispatch_id);
  refusal CONSTANT jsonb := CASE
    WHEN m.id IS NULL THEN no_such('message')
    WHEN m.author_id IS DISTINCT FROM required_person() THEN cause('NotTheAuthor', 'only its author may edit a message')
    WHEN m.removed_at IS NOT NULL THEN cause('MessageChanged', 'the message has been removed')
    WHEN m.body <> stale->>'body' THEN changed_meanwhile()
    ELSE coalesce(archive_refusal(m.room_id), CASE WHEN d.id IS NOT NULL THEN request_edit_refusal(m, d) END) END;
  was_seen boolean := false;
BEGIN
  IF refusal IS NOT NULL OR m.body = fresh->>'body' THEN
    RETURN refusal;
  ELSIF d.id IS NULL THEN
    was_seen := replace_remark(m, stale, fresh);
  ELSE
    UPDATE dispatches SET prompt = fresh->>'body', brief = with_request_replaced(brief, NULL, fresh->>'body'),
      options = options || jsonb_build_object('is_command', fresh->'is_command')
    WHERE id IN (SELECT tries_of(d));
    PERFORM replace_title(s, stale->>'title', fresh->>'title') FROM sessions s WHERE id = d.session_id;
  END IF;
  UPDATE messages SET body = fresh->>'body', edited_at = now(), seen_by_agent = seen_by_agent OR was_seen WHERE id = m.id;
  PERFORM announce_revision('message.edited', m, d);
  RETURN NULL;
END $$;
CALL expose('app_edit_message', 'hangar_app');
