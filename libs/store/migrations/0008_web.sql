-- What hangar_app may do for a person. It reads under policies, and writes only through functions.

CREATE TABLE sign_ins (
  token_hash bytea PRIMARY KEY,
  person_id uuid NOT NULL REFERENCES people,
  expires_at timestamptz NOT NULL
);
CREATE INDEX ON sign_ins (expires_at);
CALL secure('sign_ins');

CREATE FUNCTION app_sign_in(address text, token bytea, lifetime_seconds bigint) RETURNS jsonb LANGUAGE sql AS $$
  DELETE FROM sign_ins WHERE expires_at < now();
  INSERT INTO sign_ins SELECT token, person, now() + lifetime_seconds * interval '1 second'
  FROM on_roster(address) person WHERE person IS NOT NULL;
  SELECT off_roster(address) WHERE on_roster(address) IS NULL;
$$;
CALL expose('app_sign_in', 'hangar_app');

CREATE FUNCTION app_sign_out(token bytea) RETURNS void LANGUAGE sql AS $$
  DELETE FROM sign_ins WHERE token_hash = token
$$;
CALL expose('app_sign_out', 'hangar_app');

CREATE FUNCTION app_authenticate(token bytea) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('id', id, 'email', email, 'role', role)
  FROM sign_ins JOIN people ON id = person_id
  WHERE token_hash = token AND expires_at > now() AND removed_at IS NULL
$$;
CALL expose('app_authenticate', 'hangar_app');

-- Null for someone off the roster. Once a transaction has set it, the setting reads as '' and not as null.
CREATE FUNCTION current_person() RETURNS uuid LANGUAGE sql STABLE AS $$
  SELECT id FROM people WHERE id = nullif(current_setting('app.user_id', true), '')::uuid AND removed_at IS NULL
$$;
CALL expose('current_person', 'hangar_app');

CREATE FUNCTION current_is_admin() RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT is_admin(current_person())
$$;
CALL expose('current_is_admin', 'hangar_app');

-- The subqueries make each check run once for a statement, and not once for a row.
CREATE POLICY roster ON people FOR SELECT TO hangar_app USING ((SELECT current_person()) IS NOT NULL);
CREATE POLICY roster ON repositories FOR SELECT TO hangar_app USING ((SELECT current_person()) IS NOT NULL);
CREATE POLICY roster ON sessions FOR SELECT TO hangar_app USING ((SELECT current_person()) IS NOT NULL);
CREATE POLICY roster ON branch_tips FOR SELECT TO hangar_app USING ((SELECT current_person()) IS NOT NULL);
CREATE POLICY admins ON audit_log FOR SELECT TO hangar_app USING ((SELECT current_is_admin()));

-- Whatever belongs to a session is visible where the session is.
DO $$
DECLARE
  name text;
BEGIN
  FOREACH name IN ARRAY ARRAY['rooms', 'sandboxes', 'dispatches', 'holds', 'ref_updates', 'creator_records'] LOOP
    EXECUTE format('CREATE POLICY with_session ON %I FOR SELECT TO hangar_app '
      'USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id))', name);
  END LOOP;
END $$;
CREATE POLICY with_dispatch ON console_events FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM dispatches d WHERE d.id = dispatch_id));

GRANT SELECT ON sessions, rooms, dispatches, console_events, holds, ref_updates, creator_records, creations,
  branch_tips, audit_log TO hangar_app;
GRANT SELECT (id, email) ON people TO hangar_app;
GRANT SELECT (name, identity) ON repositories TO hangar_app;
-- Not the hashes, which the companion's functions accept.
GRANT SELECT (session_id, created_at, ready_at, cause) ON sandboxes TO hangar_app;

CREATE VIEW api_sessions WITH (security_invoker) AS
  SELECT s.id, room.id AS room_id, room.name AS title, s.resource_name AS resource, s.repository,
    p.email AS person, s.branch, s.base_branch, s.created_at, s.closed_at, coalesce(s.cause, box.cause) AS cause,
    CASE
      WHEN s.state = 'closed' THEN 'Closed'
      WHEN box.created_at IS NULL THEN 'Pending'
      WHEN box.cause IS NOT NULL THEN 'Failed'
      WHEN box.ready_at IS NULL THEN 'Starting'
      WHEN EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND phase = 'Running') THEN 'Working'
      ELSE 'Ready' END AS phase
  FROM sessions s
  JOIN rooms room ON room.session_id = s.id
  LEFT JOIN people p ON p.id = s.person_id
  LEFT JOIN LATERAL (SELECT created_at, ready_at, cause FROM sandboxes WHERE session_id = s.id
    ORDER BY created_at DESC LIMIT 1) box ON true;

CREATE VIEW api_dispatches WITH (security_invoker) AS
  SELECT d.id, d.position, d.session_id, d.resource_name AS resource, p.email AS person, d.phase, d.cause,
    d.prompt, d.brief, d.reply, s.branch, d.commit, d.outside_change, d.usage, d.queued_at, d.started_at,
    d.finished_at
  FROM dispatches d JOIN sessions s ON s.id = d.session_id LEFT JOIN people p ON p.id = d.person_id;

CREATE VIEW api_branches WITH (security_invoker) AS
  SELECT repository_identity, branch,
    (SELECT min(name) FROM repositories WHERE identity = b.repository_identity) AS repository,
    (SELECT commit FROM branch_tips t
      WHERE (t.repository_identity, t.branch) = (b.repository_identity, b.branch)) AS last_commit,
    (SELECT jsonb_build_object('person', email, 'session_id', session_id, 'sandbox_id', sandbox_id,
        'dispatch_id', dispatch_id, 'first_commit', first_commit, 'created_at', created_at, 'pending', pending)
      FROM creations c LEFT JOIN people p ON p.id = person_id
      WHERE (c.repository_identity, c.branch) = (b.repository_identity, b.branch)
      ORDER BY created_at DESC LIMIT 1) AS creator,
    (SELECT jsonb_build_object('person', email, 'session_id', s.id, 'since', s.created_at)
      FROM holds h JOIN sessions s ON s.id = h.session_id LEFT JOIN people p ON p.id = s.person_id
      WHERE (h.repository_identity, h.branch) = (b.repository_identity, b.branch)) AS hold
  FROM (SELECT repository_identity, branch FROM creations UNION SELECT repository_identity, branch FROM holds) b;

GRANT SELECT ON api_sessions, api_dispatches, api_branches TO hangar_app;

CREATE FUNCTION required_person() RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF current_person() IS NULL THEN
    RAISE insufficient_privilege USING MESSAGE = 'app.user_id names no one on the roster';
  END IF;
  RETURN current_person();
END $$;

CREATE FUNCTION web_name(id uuid) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT 'web-' || left(id::text, 8) || right(id::text, 8)
$$;

CREATE FUNCTION no_such(what text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotFound', format('there is no such %s', what))
$$;

CREATE FUNCTION app_open_session(repository text, branch text, base text, take boolean, title text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := required_person();
  repo repositories;
  s sessions;
  refusal jsonb;
BEGIN
  SELECT * INTO repo FROM repositories WHERE name = repository;
  IF NOT FOUND THEN
    RETURN refused(repository_gone(repository));
  END IF;
  s := draft_session(repo, person, branch, base, take);
  s.resource_name := web_name(s.id);
  refusal := open_session(s, repo, branch IS NOT NULL, title);
  RETURN CASE WHEN refusal IS NULL THEN ok(to_jsonb(s.id)) ELSE refused(refusal) END;
END $$;
CALL expose('app_open_session', 'hangar_app');

CREATE FUNCTION app_awaits_push(session uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM sessions s WHERE id = session AND required_person() IS NOT NULL AND awaits_push(s))
$$;
CALL expose('app_awaits_push', 'hangar_app');

CREATE FUNCTION app_close_session(session uuid) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := required_person();
  s sessions := lock_session(session);
BEGIN
  IF s.id IS NULL THEN
    RETURN no_such('session');
  ELSIF s.person_id IS DISTINCT FROM person AND NOT is_admin(person) THEN
    RETURN cause('NotAnAdmin', 'only an admin may close a session that is not their own');
  END IF;
  PERFORM close_session(s.id, person, cause('Closed', format('%s closed the session', email_of(person))));
  RETURN NULL;
END $$;
CALL expose('app_close_session', 'hangar_app');

CREATE FUNCTION app_queue_dispatch(dispatch uuid, session uuid, prompt text, brief text) RETURNS jsonb
LANGUAGE sql AS $$
  SELECT CASE WHEN EXISTS (SELECT FROM sessions WHERE id = session)
    THEN queue_dispatch(dispatch, session, person, prompt, brief, web_name(dispatch), NULL)
    ELSE no_such('session') END
  FROM required_person() person
$$;
CALL expose('app_queue_dispatch', 'hangar_app');

CREATE FUNCTION app_cancel_dispatch(dispatch uuid) RETURNS void LANGUAGE sql AS $$
  SELECT required_person();
  SELECT cancel_dispatch(dispatch);
$$;
CALL expose('app_cancel_dispatch', 'hangar_app');
