-- What Hangar says in Slack: a thread's turns and its pull request, and the direct messages that people have chosen.

-- A turn is shown in the thread that its request came from. So is a turn that comes of steering or an answer
-- which such a turn did not read.
CREATE OR REPLACE FUNCTION on_turn_for_slack() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_OP = 'INSERT' THEN
    PERFORM add_slack_task('turn ' || NEW.id, t.channel, t.thread, jsonb_build_object('turn', NEW.id))
    FROM slack_threads h JOIN slack_tasks t USING (channel, thread) WHERE h.session_id = NEW.session_id AND (t.id = NEW.message_id
      OR t.key = (SELECT 'turn ' || dispatch_id FROM inbox WHERE NEW.options ? 'is_requeued' AND message_id = NEW.message_id LIMIT 1));
  ELSIF (NEW.phase, NEW.question) IS DISTINCT FROM (OLD.phase, OLD.question) THEN
    UPDATE slack_tasks SET has_news = true WHERE key = 'turn ' || NEW.id;
    IF FOUND THEN
      PERFORM pg_notify('hangar_forge', '');
      -- As in a room, background is repeated until a turn that had it has succeeded.
      UPDATE slack_threads SET read_to = greatest(read_to, (SELECT mention FROM slack_tasks WHERE id = NEW.message_id))
      WHERE session_id = NEW.session_id AND NEW.phase = 'Succeeded' AND NOT NEW.options @> '{"is_command": true}';
    END IF;
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER slack AFTER INSERT OR UPDATE OF phase, question ON dispatches FOR EACH ROW EXECUTE FUNCTION on_turn_for_slack();

-- Returns what a channel may see of a turn. If the channel may not see the session's words, that is only its phase.
CREATE OR REPLACE FUNCTION gateway_slack_turn(turn uuid, in_channel text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('phase', d.phase, 'page', page_of(s), 'is_withheld', refusal IS NOT NULL)
    || CASE WHEN refusal IS NOT NULL THEN '{}' ELSE jsonb_build_object('reply', d.reply, 'question', d.question,
      'cause', CASE WHEN d.phase <> 'Queued' THEN d.cause ELSE coalesce(s.trouble, (
        SELECT cause('Queued', 'it waits for another turn') FROM dispatches WHERE session_id = s.id AND phase = 'Running')) END,
      'can_open_pull_request', d.commit IS NOT NULL AND s.pull_request IS NULL AND (repository_of(s)).forge <> 'Plain',
      'step', (SELECT event FROM console_events WHERE dispatch_id = d.id AND event->>'kind' = 'tool_call'
        ORDER BY number DESC LIMIT 1)) END
  FROM dispatches d JOIN sessions s ON s.id = d.session_id, channel_refusal(s, in_channel) refusal
  WHERE d.id = turn AND EXISTS (SELECT FROM slack_tasks WHERE key = 'turn ' || turn AND channel = in_channel)
$$;
CALL expose('gateway_slack_turn', 'hangar_gateway');

-- Posts Hangar's own words in a session's thread, if it has one. `link` is a URL, or a path on the server.
CREATE OR REPLACE FUNCTION tell_thread(s sessions, new_key text, words text, link text) RETURNS void LANGUAGE sql AS $$
  SELECT add_slack_task(new_key, channel, thread, jsonb_build_object('notice', jsonb_build_object('text', words, 'link', link)))
  FROM slack_threads WHERE session_id = s.id AND channel_refusal(s, channel) IS NULL
$$;

CREATE OR REPLACE FUNCTION on_pull_request_for_slack() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tell_thread(NEW, format('pull request %s %s', NEW.id, NEW.pull_number), 'The pull request is', NEW.pull_request);
  RETURN NULL;
END $$;
CREATE TRIGGER slack AFTER UPDATE OF pull_request ON sessions FOR EACH ROW
  WHEN (NEW.pull_request IS DISTINCT FROM OLD.pull_request AND NEW.pull_request IS NOT NULL)
  EXECUTE FUNCTION on_pull_request_for_slack();

CREATE OR REPLACE FUNCTION on_failed_pull_request_for_slack() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tell_thread(s, 'no pull request ' || NEW.id, 'No pull request was opened. The room says why:', page_of(s))
  FROM sessions s WHERE id = NEW.session_id;
  RETURN NULL;
END $$;
CREATE TRIGGER slack AFTER UPDATE OF work ON forge_tasks FOR EACH ROW
  WHEN (OLD.work ? 'pull_request' AND NEW.work IS NULL AND NEW.trouble IS NOT NULL)
  EXECUTE FUNCTION on_failed_pull_request_for_slack();

CREATE OR REPLACE FUNCTION app_notifications() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce((SELECT chosen FROM notification_choices WHERE person_id = required_person()), '{}')
$$;
CALL expose('app_notifications', 'hangar_app');

CREATE OR REPLACE FUNCTION app_choose_notifications(wanted jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO notification_choices (person_id, chosen) VALUES (required_person(), wanted)
  ON CONFLICT (person_id) DO UPDATE SET chosen = wanted
$$;
CALL expose('app_choose_notifications', 'hangar_app');

-- Sends a direct message, if the person has chosen this topic. It quotes nothing that was said, because the repository or
-- the room may never have been meant for Slack.
CREATE OR REPLACE FUNCTION tell_person(person uuid, topic text, subject uuid, words text, page text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
  PERFORM add_slack_task(concat_ws(' ', topic, subject, person), NULL, NULL,
    jsonb_build_object('direct', jsonb_build_object('email', email, 'text', words, 'link', page)))
  FROM notification_choices JOIN people p ON p.id = person_id WHERE p.id = person AND role IS NOT NULL AND (chosen->topic)::boolean;
END $$;

CREATE OR REPLACE FUNCTION on_dispatch_for_person() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
  what CONSTANT text := (SELECT format('Your %s on %s', CASE WHEN job THEN 'job' ELSE 'turn' END, repository) FROM sessions
    WHERE id = NEW.session_id);
BEGIN
  IF NEW.finished_at IS NULL THEN
    PERFORM tell_person(NEW.person_id, 'questions', (NEW.question->>'id')::uuid, what || ' has a question:', '/jobs/' || NEW.id);
  ELSIF NEW.cancelled_by IS DISTINCT FROM NEW.person_id THEN
    PERFORM tell_person(NEW.person_id, 'turn_ends', NEW.id, what || CASE NEW.phase WHEN 'Succeeded' THEN ' is done:'
      WHEN 'Cancelled' THEN ' was cancelled:' ELSE ' failed:' END, '/jobs/' || NEW.id);
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER tell_person AFTER UPDATE OF finished_at, question ON dispatches FOR EACH ROW
  WHEN (NEW.person_id IS NOT NULL AND OLD.finished_at IS NULL AND (NEW.finished_at IS NOT NULL OR NEW.question IS NOT NULL))
  EXECUTE FUNCTION on_dispatch_for_person();

CREATE OR REPLACE FUNCTION on_mention_for_person() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tell_person(NEW.person_id, 'mentions', id, email_of(author_id) || ' mentioned you:',
    format('/rooms/%s?at=%s#message-%s', room_id, number, id)) FROM messages WHERE id = NEW.message_id;
  RETURN NULL;
END $$;
CREATE TRIGGER tell_person AFTER INSERT ON mentions FOR EACH ROW EXECUTE FUNCTION on_mention_for_person();
