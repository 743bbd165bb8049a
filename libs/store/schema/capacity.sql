-- The queue of sessions that wait for a sandbox (the waiting line), and the pools of warm sandboxes that wait for a
-- session.

-- Tells the operator to look again at the 100 sessions that have waited longest, and at the pools.
CREATE OR REPLACE FUNCTION wake_waiting_line() RETURNS void LANGUAGE sql AS $$
  SELECT announce_session(session_id) FROM (SELECT session_id FROM waiting_line ORDER BY since LIMIT 100) front;
  SELECT pg_notify('hangar_pool', '');
$$;

CREATE OR REPLACE FUNCTION leave_line(session uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM waiting_line WHERE session_id = session;
  PERFORM wake_waiting_line() WHERE FOUND;
END $$;

CREATE OR REPLACE FUNCTION operator_leave_line(session uuid) RETURNS void LANGUAGE sql AS $$
  SELECT leave_line(session)
$$;
CALL expose('operator_leave_line', 'hangar_operator');

-- Takes a session out of the waiting line once it has a pod. Every change also wakes the waiting sessions and the pod's
-- companion.
CREATE OR REPLACE FUNCTION on_occupancy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  DELETE FROM waiting_line WHERE session_id = NEW.session_id AND NEW.ended_at IS NULL;
  PERFORM wake_waiting_line(), pg_notify('hangar_work', NEW.id::text);
  RETURN NULL;
END $$;
CREATE TRIGGER occupancy AFTER INSERT OR UPDATE OF session_id, isolation, ended_at ON sandboxes
  FOR EACH ROW WHEN (NEW.pod_name IS NOT NULL) EXECUTE FUNCTION on_occupancy();

-- Returns the key under which `pod_counts` has a person's pods.
CREATE OR REPLACE FUNCTION count_key(person uuid) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT coalesce(person::text, 'no person')
$$;

CREATE OR REPLACE FUNCTION count_pod() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO pod_counts (counted_for, pods)
  SELECT counted_for, change
  FROM (VALUES (OLD.session_id, OLD.ended_at, -1), (NEW.session_id, NEW.ended_at, 1)) box (session, ended_at, change)
    JOIN sessions s ON s.id = box.session, unnest(ARRAY['the install', count_key(s.person_id)]) counted_for
  WHERE box.ended_at IS NULL;
  RETURN NULL;
END $$;
CREATE TRIGGER count_pod AFTER INSERT OR UPDATE OF session_id, ended_at ON sandboxes
  FOR EACH ROW WHEN (NEW.pod_name IS NOT NULL) EXECUTE FUNCTION count_pod();

-- Replaces the rows that make up a count with their sum.
CREATE OR REPLACE FUNCTION fold_pod_count(key text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  WITH folded AS (DELETE FROM pod_counts WHERE counted_for = key RETURNING pods)
  INSERT INTO pod_counts (counted_for, pods) SELECT key, sum(pods) FROM folded HAVING sum(pods) <> 0;
END $$;

-- Counts the sessions that have a pod or have been admitted to get one. `key` is 'the install' or a `count_key`.
CREATE OR REPLACE FUNCTION places_taken(key text) RETURNS bigint LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT (SELECT coalesce(sum(pods), 0) FROM pod_counts WHERE counted_for = key) + count(*)
  FROM waiting_line w WHERE admitted_until > now()
    AND key IN ('the install', (SELECT count_key(person_id) FROM sessions WHERE id = w.session_id))
    AND (SELECT pod_name FROM sandboxes WHERE session_id = w.session_id AND ended_at IS NULL) IS NULL
); END $$;

-- Puts the session in the waiting line. Returns null if it may have a sandbox now, and otherwise why it must wait. A
-- session whose person is at their own limit does not block the sessions behind it.
CREATE OR REPLACE FUNCTION operator_ask_for_place(session uuid, per_install bigint, per_person bigint) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
  mine record;
BEGIN
  PERFORM lock_repository('the waiting line');
  INSERT INTO waiting_line (session_id, since)
  -- No one waits for a builder, so it lets everyone else go first.
  SELECT s.id, CASE WHEN s.agentless = 'builder' THEN s.created_at + interval '1 day'
    WHEN NOT EXISTS (SELECT FROM sandboxes WHERE session_id = s.id) THEN s.created_at
    ELSE (SELECT coalesce(min(queued_at), now()) FROM dispatches WHERE session_id = s.id AND finished_at IS NULL) END
  WHERE s.state = 'open' ON CONFLICT (session_id) DO UPDATE SET asked_at = now();

  PERFORM fold_pod_count('the install'), fold_pod_count(count_key(s.person_id));
  WITH waiting AS MATERIALIZED (
    SELECT session_id, since, (SELECT count_key(person_id) FROM sessions WHERE id = w.session_id) AS person
    FROM waiting_line w WHERE admitted_until <= now() AND asked_at > now() - interval '5 minutes'
  ), taken AS MATERIALIZED (
    SELECT person, places_taken(person) AS places FROM waiting GROUP BY person
  ), line AS (
    SELECT session_id, since,
      row_number() OVER (PARTITION BY person ORDER BY since, session_id) + places <= per_person AS eligible
    FROM waiting JOIN taken USING (person))
  SELECT eligible, places_taken('the install') AS occupied,
    (SELECT count(*) FROM line other WHERE eligible AND (since, session_id) < (me.since, me.session_id)) AS ahead
  INTO mine FROM line me WHERE session_id = s.id;

  IF NOT mine.eligible THEN
    RETURN cause('WaitingForCapacity', format('%s is at the limit of %s sandboxes at once; this session starts '
      'when another of theirs is closed or suspended', coalesce(email_of(s.person_id), 'work with no person'), per_person));
  ELSIF mine.occupied + mine.ahead >= per_install THEN
    RETURN cause('WaitingForCapacity', format('the install is at its limit of %s sandboxes at once; this session is '
      'number %s in line', per_install, mine.ahead + 1));
  END IF;
  UPDATE waiting_line SET admitted_until = now() + interval '1 minute' WHERE session_id = s.id;
  RETURN NULL;
END $$;
CALL expose('operator_ask_for_place', 'hangar_operator');

-- Returns the state of a SandboxClass's pool of warm sandboxes. When capacity is short, pools get it in the order of
-- their names, so that they do not keep taking it from each other. `given` lists those of `pods` that sessions have taken.
CREATE OR REPLACE FUNCTION operator_pool(class text, pods text[]) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT jsonb_build_object(
    'waiting', ARRAY(SELECT sandbox_row(box) || jsonb_build_object('recipe', recipe) FROM sandboxes box
      WHERE pool = class AND ended_at IS NULL AND session_id IS NULL ORDER BY created_at),
    'given', ARRAY(SELECT pod_name FROM sandboxes
      WHERE pod_name = ANY (pods) AND pool = class AND ended_at IS NULL AND session_id IS NOT NULL),
    'just_given', (SELECT count(*) FROM sandboxes
      WHERE pool = class AND ended_at IS NULL AND session_id IS NOT NULL AND created_at > now() - interval '2 seconds'),
    'failure', (SELECT jsonb_build_object('cause', cause, 'recipe', recipe, 'age_seconds', seconds_since(ended_at))
      FROM sandboxes WHERE pool = class AND session_id IS NULL AND ended_at > now() - interval '1 hour'
        AND cause->>'reason' NOT IN ('Retired', 'PodDeleted') ORDER BY ended_at DESC LIMIT 1),
    'others', places_taken('the install')
      + (SELECT count(*) FROM sandboxes WHERE pool < class AND ended_at IS NULL AND session_id IS NULL))
); END $$;
CALL expose('operator_pool(text, text[])', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_pool(class text) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT operator_pool(class, ARRAY(SELECT pod_name FROM sandboxes WHERE pool = class AND ended_at IS NULL))
$$;
CALL expose('operator_pool(text)', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_add_warm(sandbox uuid, class text, digest text, pod text, companion_hash bytea,
  agent_hash bytea, settings jsonb) RETURNS void LANGUAGE sql AS $$
  DELETE FROM sandboxes WHERE pool = class AND session_id IS NULL AND ended_at < now() - interval '1 hour';
  INSERT INTO sandboxes (id, pool, recipe, pod_name, companion_token_hash, agent_token_hash, settings)
  VALUES (sandbox, class, digest, pod, companion_hash, agent_hash, settings);
$$;
CALL expose('operator_add_warm', 'hangar_operator');

-- Ends a warm sandbox, unless a session has just taken it.
CREATE OR REPLACE FUNCTION operator_end_warm(sandbox uuid, why jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE sandboxes SET ended_at = now(), cause = why WHERE id = sandbox AND session_id IS NULL AND ended_at IS NULL
$$;
CALL expose('operator_end_warm', 'hangar_operator');

-- Gives the session a warm sandbox that has passed its isolation check and whose configuration has this digest. Returns
-- false if there is none, or if the session has closed or already has a sandbox. A builder leaves the pool to people.
CREATE OR REPLACE FUNCTION operator_take_warm(session uuid, class text, digest text) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
  s sessions := lock_session(session);
BEGIN
  UPDATE sandboxes SET session_id = s.id, created_at = clock_timestamp()
  WHERE s.state = 'open' AND s.agentless IS DISTINCT FROM 'builder'
    AND NOT EXISTS (SELECT FROM sandboxes WHERE session_id = s.id AND ended_at IS NULL)
    AND id = (SELECT id FROM sandboxes WHERE pool = class AND recipe = digest AND session_id IS NULL
      AND ended_at IS NULL AND isolation IS NOT NULL ORDER BY created_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED);
  RETURN FOUND;
END $$;
CALL expose('operator_take_warm', 'hangar_operator');
