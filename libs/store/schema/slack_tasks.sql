-- The gateway's queue of what to do in Slack. Unlike a task on a forge, one of these may have no repository, and the task
-- for a turn runs again and again until that turn has ended.

CREATE OR REPLACE FUNCTION add_slack_task(new_key text, in_channel text, in_thread text, wanted jsonb) RETURNS void
LANGUAGE sql AS $$
  INSERT INTO slack_tasks (key, channel, thread, work) VALUES (new_key, in_channel, in_thread, wanted) ON CONFLICT DO NOTHING;
  DELETE FROM slack_tasks WHERE id IN (SELECT id FROM slack_tasks
    WHERE created_at < now() - interval '7 days' AND (work ? 'turn') IS NOT TRUE LIMIT 100 FOR UPDATE SKIP LOCKED);
  SELECT pg_notify('hangar_forge', '');
$$;

-- Queues a mention or a click whose signature the server has checked. `per_minute` is the server's limit on dispatches. A
-- user who is far over it gets no answer at all, since even a guest's request costs calls to Slack.
CREATE OR REPLACE FUNCTION app_note_slack_request(new_key text, in_channel text, in_thread text, asked jsonb, per_minute bigint)
RETURNS void LANGUAGE sql AS $$
  SELECT add_slack_task(sender || new_key, in_channel, in_thread,
    jsonb_build_object(kind, detail || jsonb_build_object('per_minute', per_minute)))
  FROM jsonb_each(asked) request(kind, detail), format('from %s ', detail->>'user') sender
  WHERE kind IN ('mention', 'click') AND 2 * per_minute > (
    SELECT count(*) FROM slack_tasks WHERE created_at > now() - interval '1 minute' AND starts_with(key, sender))
$$;
CALL expose('app_note_slack_request', 'hangar_app');

-- After an hour, no one expects a request to start or a notice to come any more.
CREATE OR REPLACE FUNCTION is_pending(t slack_tasks) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT t.work IS NOT NULL AND (t.work ? 'turn' OR t.created_at > now() - interval '1 hour')
$$;

-- Leases a task of these kinds that is due, for two minutes, and returns it. A thread's mentions are handled in order.
CREATE OR REPLACE FUNCTION gateway_next_slack_task(kinds text[]) RETURNS jsonb LANGUAGE sql AS $$
  UPDATE slack_tasks t SET attempt = attempt + 1, tries = tries + 1, has_news = false, due_at = now() + interval '2 minutes'
  WHERE id = (SELECT id FROM slack_tasks due
    WHERE work IS NOT NULL AND is_pending(due) AND work ?| kinds AND (due_at <= now() OR (has_news AND tries = 0))
      AND NOT EXISTS (SELECT FROM slack_tasks earlier WHERE earlier.work IS NOT NULL AND is_pending(earlier)
        AND earlier.work ? 'mention' AND due.work ? 'mention' AND earlier.created_at < due.created_at
        AND (earlier.channel, earlier.thread) = (due.channel, due.thread))
    ORDER BY due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
  RETURNING jsonb_build_object('id', id, 'attempt', attempt, 'tries', tries, 'work', work, 'state', state,
    'channel', coalesce(channel, ''), 'thread', coalesce(thread, ''),
    'read_to', (SELECT read_to FROM slack_threads h JOIN sessions s ON s.id = h.session_id
      WHERE (h.channel, h.thread) = (t.channel, t.thread) AND s.state = 'open' AND s.closing IS NULL))
$$;
CALL expose('gateway_next_slack_task', 'hangar_gateway');

-- Records an attempt. With no `again_seconds` the task ends, and `trouble` then says why it was given up.
CREATE OR REPLACE FUNCTION gateway_end_slack_attempt(task uuid, number integer, posted jsonb, again_seconds bigint, trouble text)
RETURNS void LANGUAGE sql AS $$
  WITH ended AS (
    UPDATE slack_tasks SET state = posted, tries = CASE WHEN trouble IS NULL THEN 0 ELSE tries END,
      due_at = now() + coalesce(again_seconds, 0) * interval '1 second', work = CASE WHEN again_seconds IS NOT NULL THEN work END
    WHERE id = task AND attempt = number RETURNING channel)
  INSERT INTO audit_log (action, detail)
  SELECT 'slack.failed', jsonb_strip_nulls(jsonb_build_object('channel', channel, 'message', trouble)) FROM ended
  WHERE again_seconds IS NULL AND trouble IS NOT NULL
$$;
CALL expose('gateway_end_slack_attempt', 'hangar_gateway');
