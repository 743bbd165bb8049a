-- Deciding mentions and clicks from Slack. The gateway has asked Slack who the user is. These functions then act as that
-- person, through the same functions as the web, and only on a Repository that names the channel.

-- Returns why a session's words may not be shown in a channel, or null if they may. A restricted repository that the session
-- has also read must name the channel too.
CREATE OR REPLACE FUNCTION channel_refusal(s sessions, channel text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT cause('ChannelNotAllowed', format('the Repository %s does not name this channel, %s, in slack.channels',
    split_part(read_key, ' ', 1), channel))
  FROM unnest(s.reads) read_key
  WHERE (read_key = access_key(s.repository, s.repository_identity) OR EXISTS (SELECT FROM access_lists WHERE key = read_key))
    AND NOT EXISTS (SELECT FROM repositories WHERE access_key(name, identity) = read_key AND channel = ANY (slack_channels))
  LIMIT 1
$$;

-- Returns {Ok: the name of the Repository that a new thread works on}, or {Err: why there is none}.
CREATE OR REPLACE FUNCTION repository_for_channel(channel text, named text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  WITH offered AS (
    SELECT name, access_key(name, identity) AS key, channel = ANY (slack_default_in) OR count(*) OVER () = 1 AS is_default
    FROM repositories WHERE channel = ANY (slack_channels))
  SELECT coalesce(
    (SELECT ok(to_jsonb(min(name))) FROM offered WHERE coalesce(name = named, is_default) HAVING count(*) = 1),
    (SELECT refused(cause('ChannelNotAllowed', format('name a repository, as in repo:%s; this channel may use %s', min(name),
      string_agg(name, ', ' ORDER BY name)))) FROM offered WHERE key <> ALL (current_barred()) HAVING count(*) > 0),
    refused(cause('ChannelNotAllowed', format('no Repository that you may use names this channel, %s, in slack.channels', channel))))
$$;

-- Makes the rest of the transaction act for the person with this address. Returns a refusal, or null. With no `per_minute`,
-- the request does not count towards the person's limit.
CREATE OR REPLACE FUNCTION act_for_slack_user(address text, per_minute bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  PERFORM lock_person(on_roster(address));
  IF on_roster(address) IS NULL THEN
    RETURN not_on_roster(address);
  END IF;
  PERFORM set_config('app.user_id', on_roster(address)::text, true);
  RETURN CASE WHEN per_minute IS NOT NULL
    THEN cause('RateLimited', 'you have sent too many requests; try again in ' || app_spend('dispatches', per_minute) || ' s') END;
END $$;

-- Audits a request, and ends its task. If there is something to tell the user, the task goes on to do that.
CREATE OR REPLACE FUNCTION settle_slack_request(t slack_tasks, address text, s sessions, refusal jsonb, note text) RETURNS void
LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, repository, repository_identity, session_id, detail)
  SELECT CASE WHEN refusal IS NULL THEN 'slack.accepted' ELSE 'slack.refused' END, address, s.repository, s.repository_identity,
    s.id, jsonb_build_object('request', kind, 'channel', t.channel, 'thread', t.thread, 'user', asked->'user') || coalesce(refusal, '{}')
  FROM jsonb_each(t.work) request(kind, asked);
  UPDATE slack_tasks SET work = (
    SELECT jsonb_build_object('whisper', jsonb_build_object('user', asked->'user', 'text', words,
      'is_in_thread', asked->>'ts' IS DISTINCT FROM t.thread))
    FROM jsonb_each(t.work) request(kind, asked), coalesce('Nothing ran: ' || (refusal->>'message') || '.', note) words
    WHERE words <> '')
  WHERE id = t.id;
$$;

-- Returns {Ok: the id of the thread's open session}, and opens one with `agent` if there is none.
CREATE OR REPLACE FUNCTION session_for_thread(t slack_tasks, named text, title text, agent text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  s CONSTANT sessions := (SELECT mine FROM slack_threads h JOIN sessions mine ON mine.id = h.session_id
    WHERE (h.channel, h.thread) = (t.channel, t.thread) AND state = 'open' AND closing IS NULL);
  result jsonb;
BEGIN
  IF s.id IS NOT NULL THEN
    result := coalesce(asker_refusal(s, required_person()), channel_refusal(s, t.channel), CASE WHEN named <> s.repository
      THEN cause('InvalidRequest', format('this thread works on %s; start a new thread for another repository', s.repository)) END);
    RETURN CASE WHEN result IS NULL THEN ok(to_jsonb(s.id)) ELSE refused(result) END;
  END IF;
  result := repository_for_channel(t.channel, named);
  IF result ? 'Ok' THEN
    result := app_open_session(result->>'Ok', NULL, NULL, false, title, NULL, jsonb_build_object('agent', agent));
  END IF;
  IF result ? 'Ok' THEN
    INSERT INTO slack_threads (channel, thread, session_id, read_to) VALUES (t.channel, t.thread, (result->>'Ok')::uuid, '')
    ON CONFLICT (channel, thread) DO UPDATE SET session_id = excluded.session_id, read_to = '';
    PERFORM tell(room_of((result->>'Ok')::uuid), format('This session began in the Slack channel %s. The turns that are asked '
      'for there are shown to everyone in that channel.', t.channel));
  END IF;
  RETURN result;
END $$;

-- Decides a mention, once. `ruling` is {Err: cause}, or {Ok: {email, repository, title, prompt, brief, options, note}}.
-- The task's id becomes the id of the room's message, which is how a turn is known to have come from Slack.
CREATE OR REPLACE FUNCTION gateway_decide_slack_mention(task uuid, ruling jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t CONSTANT slack_tasks := (SELECT mine FROM slack_tasks mine WHERE id = task AND work ? 'mention' FOR UPDATE);
  asked CONSTANT jsonb := ruling->'Ok';
  refusal jsonb;
  opened jsonb;
  s sessions;
  running uuid;
BEGIN
  IF t.id IS NULL THEN
    RETURN;
  END IF;
  refusal := coalesce(ruling->'Err', act_for_slack_user(asked->>'email', (t.work->'mention'->'per_minute')::bigint));
  IF refusal IS NULL THEN
    opened := session_for_thread(t, asked->>'repository', asked->>'title', asked->'options'->>'agent');
    s := lock_session((opened->>'Ok')::uuid);
    running := (SELECT d.id FROM dispatches d JOIN slack_tasks shown ON shown.key = 'turn ' || d.id
      WHERE d.session_id = s.id AND d.phase = 'Running' AND NOT d.cancel_requested);
    refusal := coalesce(opened->'Err', CASE WHEN running IS NULL
      THEN app_queue_dispatch(gen_random_uuid(), s.id, t.id, asked->>'prompt', asked->>'brief',
        (asked->'options') - 'attachments' || jsonb_build_object('plan', is_planning(s.id)))
      ELSE coalesce(turn_refusal(s.id, asked->'options'),
        app_steer(running, t.id, asked->>'prompt', asked->>'brief', '{}')) END);
  END IF;
  UPDATE slack_tasks SET mention = work->'mention'->>'ts' WHERE id = t.id;
  PERFORM settle_slack_request(t, asked->>'email', s, refusal, concat_ws(' ', asked->>'note',
    CASE WHEN running IS NOT NULL THEN 'The agent reads this at its next step.' END,
    CASE WHEN (t.work->'mention'->'has_files')::boolean THEN 'Your files were not passed on; attach them in the room.' END));
END $$;
CALL expose('gateway_decide_slack_mention', 'hangar_gateway');

-- Decides a click, once. `ruling` is {Err: cause}, or {Ok: {email}} with `prompt`, `brief` and `answer` for an answer.
CREATE OR REPLACE FUNCTION gateway_decide_slack_click(task uuid, ruling jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  t CONSTANT slack_tasks := (SELECT mine FROM slack_tasks mine WHERE id = task AND work ? 'click' FOR UPDATE);
  asked CONSTANT jsonb := ruling->'Ok';
  action CONSTANT text := t.work->'click'->>'action';
  turn CONSTANT uuid := (t.work->'click'->>'dispatch')::uuid;
  s CONSTANT sessions := (SELECT mine FROM dispatches d JOIN sessions mine ON mine.id = d.session_id
    JOIN slack_threads h ON h.session_id = mine.id WHERE d.id = turn AND h.channel = t.channel);
  refusal jsonb;
  note text;
BEGIN
  IF t.id IS NULL THEN
    RETURN;
  END IF;
  refusal := coalesce(ruling->'Err', act_for_slack_user(asked->>'email',
    CASE WHEN action <> 'cancel' THEN (t.work->'click'->'per_minute')::bigint END));
  refusal := coalesce(refusal, CASE WHEN s.id IS NULL THEN cause('SessionClosed', 'this thread has moved on to another session') END,
    asker_refusal(s, current_person()), channel_refusal(s, t.channel));
  IF refusal IS NULL THEN
    IF action = 'cancel' THEN
      PERFORM app_cancel_dispatch(turn);
    ELSIF action <> 'open_pull_request' THEN
      refusal := app_answer(turn, asked->>'prompt', asked->>'brief', asked->'answer');
    ELSE
      refusal := app_ask_for_pull_request(s.id)->'Err';
      note := coalesce('The pull request is ' || s.pull_request, 'Opening the pull request…');
    END IF;
  END IF;
  PERFORM settle_slack_request(t, asked->>'email', s, refusal, note);
END $$;
CALL expose('gateway_decide_slack_click', 'hangar_gateway');
