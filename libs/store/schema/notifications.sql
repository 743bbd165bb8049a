-- Notifications that wake the operator and the companions.

-- Notifications are hints that carry only a name or an id. Listeners also poll.
CREATE OR REPLACE FUNCTION announce_session(session uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify(CASE WHEN job THEN 'hangar_dispatch' ELSE 'hangar_session' END, resource_name), pg_notify('hangar_work', id::text)
  FROM sessions WHERE id = session;
  PERFORM pg_notify('hangar_work', companion_id::text) FROM sessions WHERE id = session AND companion_id IS NOT NULL;
END $$;

CREATE OR REPLACE FUNCTION announce_session_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM announce_session(NEW.id);
  RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON sessions FOR EACH ROW EXECUTE FUNCTION announce_session_change();

CREATE OR REPLACE FUNCTION announce_sandbox_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM announce_session(NEW.session_id);
  RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF session_id, isolation, ready_at, holds_work, ended_at ON sandboxes
  FOR EACH ROW EXECUTE FUNCTION announce_sandbox_change();

CREATE OR REPLACE FUNCTION announce_dispatch_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM announce_session(NEW.session_id);
  PERFORM pg_notify('hangar_dispatch', NEW.resource_name);
  RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON dispatches FOR EACH ROW EXECUTE FUNCTION announce_dispatch_change();
