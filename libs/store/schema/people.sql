-- Who is on the roster, and which person a transaction acts for.

CREATE OR REPLACE FUNCTION email_of(person uuid) RETURNS text LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT email FROM people WHERE id = person
); END $$;

-- Returns the id of the person with this address, or null if they are not on the roster.
CREATE OR REPLACE FUNCTION on_roster(address text) RETURNS uuid LANGUAGE sql STABLE AS $$
  SELECT id FROM people WHERE email = address AND role IS NOT NULL
$$;

-- Keeps a person from being removed until the transaction ends. Take this lock before any other. A concurrent removal
-- then either commits first, or waits and ends whatever this transaction created.
CREATE OR REPLACE FUNCTION lock_person(person uuid) RETURNS void LANGUAGE sql AS $$
  SELECT FROM people WHERE id = person FOR SHARE
$$;

CREATE OR REPLACE FUNCTION is_admin(person uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT EXISTS (SELECT FROM people WHERE id = person AND role = 'admin')
); END $$;

CREATE OR REPLACE FUNCTION not_on_roster(address text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotOnRoster', format('%s is not on this install''s roster; an admin can add them', address))
$$;

-- Returns the person that the transaction acts for, or null if they are not on the roster. The nullif is needed
-- because, once any transaction on the connection has set app.user_id, it reads as '' and not as null when unset.
CREATE OR REPLACE FUNCTION current_person() RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT id FROM people WHERE id = nullif(current_setting('app.user_id', true), '')::uuid AND role IS NOT NULL
); END $$;
CALL expose('current_person', 'hangar_app');

CREATE OR REPLACE FUNCTION current_is_admin() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT is_admin(current_person())
); END $$;
CALL expose('current_is_admin', 'hangar_app');

CREATE OR REPLACE FUNCTION required_person() RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF current_person() IS NULL THEN
    RAISE insufficient_privilege USING MESSAGE = 'app.user_id names no one on the roster';
  END IF;
  RETURN current_person();
END $$;

-- Locks the current person against removal and returns their id. Raises an error if they are not on the roster.
CREATE OR REPLACE FUNCTION lock_current_person() RETURNS uuid LANGUAGE sql AS $$
  SELECT lock_person(current_person());
  SELECT required_person();
$$;

-- Policies wrap calls such as current_person() in a subquery, so that they run once per statement and not once per row.
-- For someone who is not on the roster, current_barred() is null too, so the policies that compare with it allow no
-- row.
CREATE POLICY roster ON people FOR SELECT TO hangar_app USING ((SELECT current_person()) IS NOT NULL);
GRANT SELECT (id, email, role, given_role, group_role, full_name) ON people TO hangar_app;

CREATE OR REPLACE VIEW api_roster WITH (security_invoker) AS
  SELECT email, role, given_role, group_role, full_name AS name FROM people WHERE role IS NOT NULL;
GRANT SELECT ON api_roster TO hangar_app;

CREATE OR REPLACE FUNCTION lock_roster() RETURNS void LANGUAGE sql AS $$
  SELECT lock_repository('the roster')
$$;

-- Ends the sign-ins, tokens, sessions, companions, dispatches and room memberships of a person who has left the roster.
CREATE OR REPLACE FUNCTION offboard_person(removed people) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  room uuid;
BEGIN
  DELETE FROM sign_ins WHERE person_id = removed.id;
  DELETE FROM personal_tokens WHERE person_id = removed.id;
  -- Lock all of the person's sessions before any room. Several jobs can share a room, so closing the sessions one by
  -- one would break the lock order.
  PERFORM FROM sessions WHERE person_id = removed.id AND state = 'open' ORDER BY id FOR NO KEY UPDATE;
  PERFORM close_session(id, NULL, not_on_roster(removed.email)) FROM sessions WHERE person_id = removed.id AND state = 'open';
  PERFORM revoke_companion(id) FROM companions WHERE person_id = removed.id AND revoked_at IS NULL;
  PERFORM cancel_dispatch(id) FROM dispatches WHERE person_id = removed.id AND finished_at IS NULL;
  FOR room IN SELECT room_id FROM room_members WHERE person_id = removed.id LOOP
    PERFORM tell(room, format('%s is no longer on the roster.', removed.email));
    DELETE FROM room_members WHERE room_id = room AND person_id = removed.id;
    -- If the room has no owner left, its longest-standing member becomes the owner.
    UPDATE room_members SET role = 'owner' WHERE room_id = room AND person_id = (
      SELECT person_id FROM room_members WHERE room_id = room ORDER BY role = 'owner' DESC, joined_at LIMIT 1);
  END LOOP;
  -- Presence is deleted last to avoid a deadlock: posting a message locks the room first, and then its author's
  -- presence.
  DELETE FROM presence WHERE person_id = removed.id;
END $$;

-- Audits every change to the roster, whatever made it, and offboards a removed person in the same transaction.
CREATE OR REPLACE FUNCTION on_person() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF NEW.role IS NULL AND OLD.role IS NOT NULL THEN
    PERFORM audit_person('roster.removed', jsonb_build_object('email', NEW.email));
    PERFORM offboard_person(NEW);
  ELSIF NEW.role IS NOT NULL AND (NEW.role, NEW.groups) IS DISTINCT FROM (OLD.role, OLD.groups) THEN
    PERFORM audit_person('roster.set', jsonb_build_object('email', NEW.email, 'role', NEW.role, 'groups', NEW.groups));
    PERFORM wake_streams(NEW.id);
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER audit AFTER INSERT OR UPDATE ON people FOR EACH ROW EXECUTE FUNCTION on_person();

-- Applies the roster in the Helm chart's values. Only what changed in the values is applied, so that an upgrade does
-- not undo an admin's changes. If the install has no admin left, the chart's admins are restored.
CREATE OR REPLACE FUNCTION sync_roster(admins text[], members text[]) RETURNS void LANGUAGE sql AS $$
  SELECT lock_roster();
  UPDATE people SET chart_role = NULL, given_role = NULL, group_role = NULL
  WHERE chart_role IS NOT NULL AND email <> ALL (admins || members);
  INSERT INTO people AS p (email, chart_role, given_role)
  SELECT DISTINCT email, listed, listed FROM unnest(admins || members) email,
    LATERAL (SELECT CASE WHEN email = ANY (admins) THEN 'admin' ELSE 'member' END) chart(listed)
  ON CONFLICT (email) DO UPDATE SET chart_role = excluded.chart_role, given_role = excluded.given_role, banned = false
  WHERE p.chart_role IS DISTINCT FROM excluded.chart_role;
  UPDATE people SET given_role = 'admin', banned = false
  WHERE chart_role = 'admin' AND NOT EXISTS (SELECT FROM people WHERE role = 'admin');
$$;

-- Sets a person's role. A null role removes them from the roster.
CREATE OR REPLACE FUNCTION app_set_role(address text, wanted text) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  p people;
BEGIN
  PERFORM lock_roster();
  SELECT * INTO p FROM people WHERE email = address;
  IF NOT current_is_admin() THEN
    RETURN cause('NotAnAdmin', 'only an admin may change the roster');
  ELSIF wanted IS NULL AND p.role IS NULL THEN
    RETURN no_such('person on the roster');
  ELSIF wanted IS DISTINCT FROM 'admin' AND NOT EXISTS (SELECT FROM people WHERE role = 'admin' AND email <> address) THEN
    RETURN cause('LastAdmin', format('%s is the last admin; make someone else one first', address));
  ELSIF wanted = 'member' AND p.role = 'admin' AND p.group_role = 'admin' THEN
    RETURN cause('AdminByGroup', format('%s is an admin through a group; change that at the identity provider', address));
  END IF;
  INSERT INTO people AS was (email, given_role) VALUES (address, wanted)
  ON CONFLICT (email) DO UPDATE SET given_role = wanted, banned = wanted IS NULL,
    group_role = CASE WHEN wanted IS NOT NULL THEN was.group_role END;
  RETURN NULL;
END $$;
CALL expose('app_set_role', 'hangar_app');

-- Stores the groups that the identity provider reported at a sign-in, and the role that those groups give (`earned`).
-- No row is created for an unknown person whose groups give no role.
CREATE OR REPLACE FUNCTION app_note_groups(address text, their_groups text[], earned text) RETURNS void LANGUAGE sql AS $$
  SELECT lock_roster();
  INSERT INTO people AS p (email, groups, group_role) SELECT address, their_groups, earned
  WHERE earned IS NOT NULL OR EXISTS (SELECT FROM people WHERE email = address)
  ON CONFLICT (email) DO UPDATE SET groups = their_groups, group_role = CASE WHEN NOT p.banned THEN earned END;
$$;
CALL expose('app_note_groups', 'hangar_app');

CREATE OR REPLACE FUNCTION app_note_name(address text, their_name text) RETURNS void LANGUAGE sql AS $$
  UPDATE people SET full_name = their_name WHERE email = address AND full_name IS DISTINCT FROM their_name
$$;
CALL expose('app_note_name', 'hangar_app');
