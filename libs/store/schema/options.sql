-- The ways to start work that take options: a model, a plan, attachments and so on. Each calls the function of the same
-- name that takes none, and then adds the options in the same transaction.

CREATE OR REPLACE FUNCTION wanted_files(wanted jsonb) RETURNS uuid[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT jsonb_array_elements_text(wanted->'attachments')::uuid)
$$;

CREATE OR REPLACE FUNCTION is_plan(d dispatches) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT d.options @> '{"plan": true}'
$$;

-- Stores the options of a dispatch that was just queued. `earlier_files` are other messages' files that it gets too.
CREATE OR REPLACE FUNCTION apply_options(dispatch uuid, wanted jsonb, earlier_files uuid[] DEFAULT '{}') RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
  files CONSTANT uuid[] := earlier_files || wanted_files(wanted);
BEGIN
  PERFORM attach(message_id, wanted_files(wanted)) FROM dispatches WHERE id = dispatch;
  UPDATE dispatches SET options = jsonb_strip_nulls(wanted - 'attachments'), attachments = files,
    brief = brief || files_note(files)
  WHERE id = dispatch;
  UPDATE sessions SET agent = wanted->>'agent'
  WHERE id = (SELECT session_id FROM dispatches WHERE id = dispatch) AND agent IS NULL AND wanted->>'agent' IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION app_queue_dispatch(dispatch uuid, session uuid, message uuid, prompt text, brief text,
  wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := coalesce(attachments_refusal(lock_current_person(), wanted_files(wanted)),
    CASE WHEN sees_session(session) THEN turn_refusal(session, wanted) END,
    app_queue_dispatch(dispatch, session, message, prompt, brief));
BEGIN
  PERFORM apply_options(dispatch, wanted) WHERE refusal IS NULL;
  RETURN refusal;
END $$;
CALL expose('app_queue_dispatch(uuid, uuid, uuid, text, text, jsonb)', 'hangar_app');

CREATE OR REPLACE FUNCTION app_submit_job(id uuid, repository text, branch text, take boolean, title text, prompt text,
  brief text, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := coalesce(attachments_refusal(lock_current_person(), wanted_files(wanted)),
    own_agent_refusal(repository, wanted->>'agent'), app_submit_job(id, repository, branch, take, title, prompt, brief));
BEGIN
  PERFORM apply_options(id, wanted) WHERE refusal IS NULL;
  RETURN refusal;
END $$;
CALL expose('app_submit_job(uuid, text, text, boolean, text, text, text, jsonb)', 'hangar_app');

-- Returns a refusal only if the message was not posted. Repeating a message changes nothing.
CREATE OR REPLACE FUNCTION app_mention(message uuid, room uuid, dispatch uuid, prompt text, brief text, wanted jsonb)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal jsonb := coalesce(attachments_refusal(lock_current_person(), wanted_files(wanted)), archive_refusal(room));
  session CONSTANT uuid := (SELECT session_id FROM rooms WHERE id = room);
BEGIN
  IF sees_room(room) IS NOT TRUE OR EXISTS (SELECT FROM messages WHERE id = message) THEN
    RETURN NULL;
  ELSIF refusal IS NOT NULL THEN
    RETURN refusal;
  ELSIF session IS NULL AND wanted @> '{"plan": true}' THEN
    RETURN cause('InvalidRequest', 'only a turn in a session can plan first; start a session, and ask in its room');
  ELSIF wanted->>'plan' IS NULL THEN
    wanted := wanted || jsonb_build_object('plan', is_planning(session));
  END IF;
  refusal := coalesce(turn_refusal(session, wanted),
    own_agent_refusal((SELECT repository FROM rooms WHERE id = room), wanted->>'agent'));
  IF refusal IS NULL THEN
    PERFORM app_mention(message, room, dispatch, prompt, brief);
  ELSE
    PERFORM post_unanswered(message, room, prompt, refusal->>'message');
  END IF;
  -- The message keeps its files even if nothing ran.
  PERFORM attach(message, wanted_files(wanted));
  PERFORM apply_options(d.id, wanted, files_said_before(m, s))
  FROM dispatches d JOIN messages m ON m.id = d.message_id JOIN sessions s ON s.id = d.session_id WHERE d.id = dispatch;
  RETURN NULL;
END $$;
CALL expose('app_mention(uuid, uuid, uuid, text, text, jsonb)', 'hangar_app');

CREATE OR REPLACE FUNCTION operator_register_dispatch(uid text, resource text, session uuid, address text, prompt text,
  brief text, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal CONSTANT jsonb :=
    coalesce(turn_refusal(session, wanted), operator_register_dispatch(uid, resource, session, address, prompt, brief));
BEGIN
  PERFORM apply_options(id, wanted - 'attachments') FROM dispatches WHERE resource_uid = uid AND options = '{}';
  RETURN refusal;
END $$;
CALL expose('operator_register_dispatch(text, text, uuid, text, text, text, jsonb)', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_register_job(uid text, resource text, repository text, address text, branch text,
  take boolean, title text, prompt text, brief text, wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  refusal CONSTANT jsonb := coalesce(agent_refusal(repository, wanted->>'agent'),
    operator_register_job(uid, resource, repository, address, branch, take, title, prompt, brief));
BEGIN
  PERFORM apply_options(id, wanted - 'attachments') FROM dispatches WHERE resource_uid = uid AND options = '{}';
  RETURN refusal;
END $$;
CALL expose('operator_register_job(text, text, text, text, text, boolean, text, text, text, jsonb)', 'hangar_operator');

-- Stores the commands that the composer offers. A job from a private room stores none, since sessions are visible
-- outside that room.
CREATE OR REPLACE FUNCTION companion_list_commands(token bytea, listed jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE sessions SET commands = listed WHERE id = (SELECT session_id FROM lock_sandbox(token)) AND NOT job AND commands <> listed
$$;
CALL expose('companion_list_commands', 'hangar_app');
