-- What hangar_app may read and do for a person, about sessions and branches.

-- Null for someone off the roster. Once a transaction has set it, the setting reads as '' and not as null.
CREATE FUNCTION current_person() RETURNS uuid LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT id FROM people WHERE id = nullif(current_setting('app.user_id', true), '')::uuid AND role IS NOT NULL
); END $$;
CALL expose('current_person', 'hangar_app');

CREATE FUNCTION current_is_admin() RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT is_admin(current_person())
); END $$;
CALL expose('current_is_admin', 'hangar_app');

CREATE FUNCTION current_barred() RETURNS text[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT barred(person) FROM current_person() person WHERE person IS NOT NULL
); END $$;
CALL expose('current_barred', 'hangar_app');
GRANT EXECUTE ON FUNCTION access_key, is_recent, is_suspension TO hangar_app;

-- The subqueries make each check run once for a statement, and not once for a row.
-- Off the roster the barred keys are null, and no comparison with that is true.
CREATE POLICY roster ON people FOR SELECT TO hangar_app USING ((SELECT current_person()) IS NOT NULL);
CREATE POLICY access ON repositories FOR SELECT TO hangar_app
  USING (NOT ARRAY[access_key(name, identity)] && (SELECT current_barred()));
CREATE POLICY access ON sessions FOR SELECT TO hangar_app USING (NOT reads && (SELECT current_barred()));
CREATE POLICY with_repository ON branch_tips FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM repositories WHERE identity = repository_identity));
CREATE POLICY known ON companions FOR SELECT TO hangar_app USING (
  EXISTS (SELECT FROM people p WHERE p.id = (SELECT current_person()) AND (p.id = person_id OR email = ANY (allowed)))
  OR EXISTS (SELECT FROM sessions s WHERE s.companion_id = companions.id));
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
GRANT SELECT (id, email, role, given_role, group_role) ON people TO hangar_app;
GRANT SELECT (name, identity, default_branch, members_name_branches, forge, direct) ON repositories TO hangar_app;
-- Not the hashes, which the companion's functions accept.
GRANT SELECT (session_id, created_at, ready_at, setup_output, cause) ON sandboxes TO hangar_app;
GRANT SELECT (id, position, name, person_id, allowed, created_at, seen_at, revoked_at) ON companions TO hangar_app;

CREATE VIEW api_sessions WITH (security_invoker) AS
  SELECT s.id, room.id AS room_id, room.position, room.name AS title, s.resource_name AS resource, s.repository,
    s.changes, (SELECT count(*) FROM dispatches WHERE session_id = s.id AND finished_at IS NULL AND phase = 'Queued') AS waiting,
    p.email AS person, s.branch, s.base_branch, s.created_at, s.closed_at,
    (SELECT name FROM companions WHERE id = s.companion_id) AS companion,
    s.job, s.pull_request, coalesce(repo.direct, false) AS direct, coalesce(repo.forge, 'Plain') AS forge,
    coalesce(s.cause, s.trouble, box.cause) AS cause,
    CASE
      WHEN s.state = 'closed' THEN 'Closed'
      WHEN box.created_at IS NOT NULL AND box.cause IS NULL AND box.ready_at IS NULL THEN 'Starting'
      WHEN is_suspension(s.trouble) THEN 'Suspended'
      WHEN s.trouble IS NOT NULL OR (box.created_at IS NULL AND s.companion_id IS NULL) THEN 'Pending'
      WHEN is_suspension(box.cause) THEN 'Suspended'
      WHEN box.cause->>'reason' <> 'Delivered' THEN 'Failed'
      WHEN EXISTS (SELECT FROM dispatches WHERE session_id = s.id AND phase = 'Running') THEN 'Working'
      ELSE 'Ready' END AS phase
  FROM sessions s
  JOIN rooms room ON room.session_id = s.id
  LEFT JOIN people p ON p.id = s.person_id
  LEFT JOIN repositories repo ON repo.name = s.repository
  LEFT JOIN LATERAL (SELECT created_at, ready_at, cause FROM sandboxes WHERE session_id = s.id
    ORDER BY created_at DESC LIMIT 1) box ON true;

CREATE VIEW api_dispatches WITH (security_invoker) AS
  SELECT d.id, d.position, CASE WHEN NOT s.job THEN d.session_id END AS session_id, d.session_id AS holder,
    d.resource_name AS resource, p.email AS person, d.phase, d.cause,
    d.cancel_requested, d.prompt, d.brief, d.reply, s.branch, d.commit, d.outside_change, d.usage, d.queued_at,
    d.started_at, d.finished_at, s.repository, s.issue, s.pull_request,
    EXISTS (SELECT FROM repositories WHERE name = s.repository AND direct) AS direct,
    coalesce(s.private_room, (SELECT id FROM rooms WHERE session_id = s.id)) AS room_id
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

CREATE VIEW api_repositories WITH (security_invoker) AS
  SELECT name, default_branch, members_name_branches FROM repositories;

CREATE VIEW api_setups WITH (security_invoker) AS
  SELECT id AS session_id,
    (SELECT setup_output FROM sandboxes WHERE session_id = s.id ORDER BY created_at DESC LIMIT 1) AS output
  FROM sessions s;

GRANT SELECT ON api_sessions, api_setups, api_dispatches, api_branches, api_repositories TO hangar_app;

CREATE FUNCTION required_person() RETURNS uuid LANGUAGE plpgsql STABLE AS $$
BEGIN
  IF current_person() IS NULL THEN
    RAISE insufficient_privilege USING MESSAGE = 'app.user_id names no one on the roster';
  END IF;
  RETURN current_person();
END $$;

CREATE FUNCTION held_person() RETURNS uuid LANGUAGE sql AS $$
  SELECT hold_person(current_person());
  SELECT required_person();
$$;

CREATE FUNCTION web_name(id uuid) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT 'web-' || left(id::text, 8) || right(id::text, 8)
$$;

CREATE FUNCTION no_such(what text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('NotFound', format('there is no such %s', what))
$$;

CREATE FUNCTION sees_session(session uuid) RETURNS boolean LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT EXISTS (SELECT FROM sessions WHERE id = session AND NOT reads && keys) FROM barred(required_person()) keys
); END $$;

CREATE FUNCTION app_open_session(repository text, branch text, base text, take boolean, title text, companion text)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person uuid := held_person();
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
  refusal := open_session(s, repo, branch IS NOT NULL, title, companion);
  RETURN CASE WHEN refusal IS NULL THEN ok(to_jsonb(s.id)) ELSE refused(refusal) END;
END $$;
CALL expose('app_open_session', 'hangar_app');

CREATE FUNCTION app_awaits_push(session uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT EXISTS (SELECT FROM sessions s WHERE id = session AND sees_session(id) AND awaits_push(s))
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
    RETURN CASE WHEN sees_session(s.id)
      THEN cause('NotAnAdmin', 'only an admin may close a session that is not their own') ELSE no_such('session') END;
  END IF;
  PERFORM close_session(s.id, person, cause('Closed', format('%s closed the session', email_of(person))));
  RETURN NULL;
END $$;
CALL expose('app_close_session', 'hangar_app');

CREATE FUNCTION app_queue_dispatch(dispatch uuid, session uuid, message uuid, prompt text, brief text)
RETURNS jsonb LANGUAGE plpgsql AS $$ BEGIN RETURN (
  SELECT CASE WHEN sees_session(session)
    THEN queue_dispatch(dispatch, session, held_person(), prompt, brief, web_name(dispatch), NULL, message)
    ELSE no_such('session') END
); END $$;
CALL expose('app_queue_dispatch', 'hangar_app');
