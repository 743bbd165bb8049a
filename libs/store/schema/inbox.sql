-- What people send to a turn while it runs: steering, and answers to the agent's questions.
--
-- Each item is numbered, and is repeated to the companion until the companion reports that the agent has read it. An
-- item that is unread when its turn ends becomes the next turn. So each reaches the agent once.

-- Returns why the current person may not steer, answer, approve or undo a dispatch, or null if they may. It also locks
-- the person and the session.
CREATE OR REPLACE FUNCTION lock_for_reply(dispatch uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := lock_current_person();
  s CONSTANT sessions := lock_session((SELECT session_id FROM dispatches WHERE id = dispatch));
BEGIN
  RETURN CASE
    WHEN NOT sees_dispatch(dispatch) THEN no_such('dispatch')
    WHEN s.agentless IS NOT NULL THEN no_agent()
    WHEN s.job AND s.person_id IS DISTINCT FROM person THEN
      cause('NotTheJobsPerson', 'only the person who asked for a job may steer or answer it')
    WHEN s.job AND s.state <> 'open' THEN cause('SessionClosed', 'the job has ended; continue it as a session')
    WHEN s.state <> 'open' OR s.closing IS NOT NULL THEN cause('SessionClosed', 'the session is not open')
    ELSE asker_refusal(s, person) END;
END $$;

-- Audits what the current person did to a dispatch. The text stays out of the audit log, which has no retention.
CREATE OR REPLACE FUNCTION audit_dispatch(action text, d dispatches, detail jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, asked_by, repository, repository_identity, branch, session_id, dispatch_id, detail)
  SELECT action, email_of(required_person()), email_of(d.person_id), repository, repository_identity, branch, id, d.id, detail
  FROM sessions WHERE id = d.session_id
$$;

-- Posts the current person's message in the room, and puts it in the dispatch's inbox. Returns a refusal, or null.
CREATE OR REPLACE FUNCTION add_to_inbox(d dispatches, message uuid, said text, quoted text, files uuid[], answered jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
BEGIN
  IF (SELECT sum(octet_length(brief)) FROM inbox WHERE dispatch_id = d.id) > 1 << 20 THEN
    RETURN cause('InboxFull', 'one turn takes at most 1 MiB of steering and answers; queue another turn instead');
  END IF;
  INSERT INTO messages (id, room_id, author_kind, author_id, body, dispatch_id, delivery)
  VALUES (message, room_of(d.session_id), 'user', required_person(), said, d.id, 'sent');
  PERFORM attach(message, files);
  UPDATE dispatches SET attachments = attachments || files WHERE id = d.id AND files <> '{}';
  INSERT INTO inbox (dispatch_id, number, person_id, message_id, brief, answer)
  SELECT d.id, count(*) + 1, required_person(), message, quoted || files_note(files), answered FROM inbox WHERE dispatch_id = d.id;
  PERFORM audit_dispatch(CASE WHEN answered IS NULL THEN 'dispatch.steered' ELSE 'dispatch.answered' END, d,
    jsonb_build_object('message', message));
  RETURN NULL;
END $$;

CREATE OR REPLACE FUNCTION set_delivery(message uuid, state text, dispatch uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  UPDATE messages SET delivery = state, dispatch_id = dispatch WHERE id = message;
  PERFORM emit(room_id, 'changed', id) FROM messages WHERE id = message;
END $$;

-- Turns the unread items of a dispatch that has ended into turns, which run before any other that is queued.
CREATE OR REPLACE FUNCTION requeue_unread(d dispatches) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  -- After a restore, an item that looks unread may have been read since the backup was taken.
  can_requeue CONSTANT boolean := (SELECT NOT job AND state = 'open' AND closing IS NULL FROM sessions WHERE id = d.session_id)
    AND d.cause->>'reason' IS DISTINCT FROM 'Restored';
  item inbox;
  turn uuid;
BEGIN
  FOR item IN SELECT * FROM inbox WHERE dispatch_id = d.id AND NOT is_read AND brief IS NOT NULL ORDER BY number LOOP
    IF can_requeue AND EXISTS (SELECT FROM messages WHERE id = item.message_id AND removed_at IS NULL) THEN
      turn := gen_random_uuid();
      INSERT INTO dispatches (id, session_id, person_id, message_id, prompt, brief, resource_name, options, attachments)
      SELECT turn, d.session_id, item.person_id, id, body, item.brief, web_name(turn),
        d.options - '{is_command, undo}'::text[] || '{"is_requeued": true}',
        ARRAY(SELECT a.id FROM attachments a WHERE a.message_id = item.message_id)
      FROM messages WHERE id = item.message_id;
      PERFORM set_delivery(item.message_id, 'requeued', turn);
    ELSE
      PERFORM set_delivery(item.message_id, 'missed', d.id);
    END IF;
  END LOOP;
  UPDATE inbox SET brief = NULL, answer = NULL WHERE dispatch_id = d.id AND brief IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION on_inbox_closed() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM close_question(NEW.id);
  PERFORM requeue_unread(NEW);
  RETURN NULL;
END $$;
CREATE TRIGGER requeue AFTER UPDATE OF finished_at ON dispatches FOR EACH ROW
  WHEN (OLD.finished_at IS NULL AND NEW.finished_at IS NOT NULL) EXECUTE FUNCTION on_inbox_closed();

-- Repeating a message changes nothing.
CREATE OR REPLACE FUNCTION app_steer(dispatch uuid, message uuid, said text, quoted text, files uuid[]) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_for_reply(dispatch);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = dispatch);
BEGIN
  IF EXISTS (SELECT FROM messages WHERE id = message) THEN
    RETURN NULL;
  END IF;
  refusal := coalesce(refusal, attachments_refusal(required_person(), files), add_to_inbox(d, message, said, quoted, files, NULL));
  PERFORM requeue_unread(d) WHERE refusal IS NULL AND d.finished_at IS NOT NULL;
  RETURN refusal;
END $$;
CALL expose('app_steer', 'hangar_app');

-- `answered` is {question, texts}. The first answer to a question wins.
CREATE OR REPLACE FUNCTION app_answer(dispatch uuid, said text, quoted text, answered jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := lock_for_reply(dispatch);
  d CONSTANT dispatches := (SELECT mine FROM dispatches mine WHERE id = dispatch);
BEGIN
  refusal := coalesce(refusal, CASE WHEN d.question->'id' = answered->'question'
    THEN add_to_inbox(d, gen_random_uuid(), said, quoted, '{}', answered)
    ELSE cause('NoQuestion', 'the agent is no longer waiting for this answer') END);
  PERFORM close_question(d.id) WHERE refusal IS NULL;
  RETURN refusal;
END $$;
CALL expose('app_answer', 'hangar_app');

CREATE OR REPLACE FUNCTION unread_items(dispatch uuid) RETURNS jsonb[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN ARRAY(
  SELECT jsonb_build_object('number', number, 'brief', brief, 'answer', answer,
    'files', ARRAY(SELECT agent_file(a, true) FROM attachments a WHERE a.message_id = item.message_id ORDER BY position))
  FROM inbox item WHERE dispatch_id = dispatch AND NOT is_read ORDER BY number
); END $$;

-- Records that the agent has read an item, and adds the item to the dispatch's brief so that people can see all that the
-- agent got.
CREATE OR REPLACE FUNCTION companion_mark_read(token bytea, dispatch uuid, wanted integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  item inbox;
BEGIN
  PERFORM lock_sandbox(token);
  UPDATE inbox SET is_read = true WHERE dispatch_id = dispatch AND number = wanted AND NOT is_read
    AND (claimed_dispatch(token, dispatch)).phase = 'Running' RETURNING * INTO item;
  IF FOUND THEN
    UPDATE dispatches SET brief = brief || E'\n\n' || item.brief WHERE id = dispatch;
    PERFORM set_delivery(item.message_id, 'read', dispatch);
    PERFORM emit(room_of(session_id), 'dispatch', id) FROM dispatches WHERE id = dispatch;
  END IF;
END $$;
CALL expose('companion_mark_read', 'hangar_app');

-- Returns how long a dispatch has waited for answers in all. That time does not count against its deadline.
CREATE OR REPLACE FUNCTION seconds_waited(d dispatches) RETURNS bigint LANGUAGE sql STABLE AS $$
  SELECT d.waited_seconds + coalesce(seconds_since((d.question->>'asked_at')::timestamptz)
    - seconds_since((d.question->>'expires_at')::timestamptz), 0)
$$;

CREATE OR REPLACE FUNCTION close_question(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  UPDATE dispatches d SET waited_seconds = seconds_waited(d), question = NULL WHERE id = dispatch AND question IS NOT NULL
$$;

-- Shows the agent's question to people. A null says that the agent has stopped waiting.
CREATE OR REPLACE FUNCTION companion_ask(token bytea, dispatch uuid, asked jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box CONSTANT sandboxes := lock_sandbox(token);
  turn CONSTANT dispatches := claimed_dispatch(token, dispatch);
  seconds CONSTANT bigint := coalesce((box.settings->>'question_timeout_seconds')::bigint, 3600);
BEGIN
  IF turn.phase IS DISTINCT FROM 'Running' THEN
    RETURN not_claimed();
  END IF;
  PERFORM close_question(turn.id);
  -- A call that is repeated must not ask again what has been answered since.
  UPDATE dispatches SET question = asked || jsonb_build_object('asked_at', now(), 'expires_at', now() + seconds * interval '1 second')
  WHERE id = turn.id AND asked IS NOT NULL
    AND NOT EXISTS (SELECT FROM inbox WHERE dispatch_id = turn.id AND answer->'question' = asked->'id');
  RETURN NULL;
END $$;
CALL expose('companion_ask', 'hangar_app');
