-- What a companion waits for while its turn runs: a cancel, an item in the inbox, a notice, or the turn's end.

-- Summarizes a running turn, so that its companion can tell whether there is news. This also authenticates the token,
-- so that a quiet turn costs one query for each poll.
CREATE OR REPLACE FUNCTION companion_turn_state(token bytea, outside boolean, dispatch uuid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
  turn CONSTANT dispatches := claimed_dispatch(token, dispatch);
BEGIN
  IF companion_caller(token, outside) IS NULL THEN
    RETURN refused(revoked());
  ELSIF turn.phase IS DISTINCT FROM 'Running' THEN
    RETURN refused(not_claimed());
  END IF;
  RETURN ok(jsonb_build_object('cancel', turn.cancel_requested,
    'items', (SELECT count(*) FROM inbox WHERE dispatch_id = turn.id),
    'notices', (SELECT cardinality(notices) FROM sandboxes WHERE id = turn.sandbox_id)));
END $$;
CALL expose('companion_turn_state', 'hangar_app');

CREATE OR REPLACE FUNCTION wake_turn(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT pg_notify('hangar_work', dispatch::text)
$$;

CREATE OR REPLACE FUNCTION on_turn_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM wake_turn(NEW.id);
  RETURN NULL;
END $$;
CREATE TRIGGER wake_turn AFTER UPDATE OF phase, cancel_requested ON dispatches FOR EACH ROW
  WHEN (OLD.phase = 'Running') EXECUTE FUNCTION on_turn_change();

CREATE OR REPLACE FUNCTION on_inbox_item() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM wake_turn(NEW.dispatch_id);
  RETURN NULL;
END $$;
CREATE TRIGGER wake_turn AFTER INSERT ON inbox FOR EACH ROW EXECUTE FUNCTION on_inbox_item();

CREATE OR REPLACE FUNCTION on_sandbox_news() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM wake_turn(id) FROM dispatches WHERE session_id = NEW.session_id AND phase = 'Running';
  RETURN NULL;
END $$;
CREATE TRIGGER wake_turn AFTER UPDATE OF notices, ended_at ON sandboxes FOR EACH ROW EXECUTE FUNCTION on_sandbox_news();
