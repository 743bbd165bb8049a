-- The rules on who may use which branch. Each rule returns the cause of a refusal, or null if it allows the request.
-- The rules run as the schema's owner, because a person's row-level policies could hide someone else's branch and make
-- it look free.

-- True if the two branch names are equal, or one lies below the other as `a/b` does below `a`. Letter case is ignored.
CREATE OR REPLACE FUNCTION names_collide(a text, b text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT starts_with(lower(a) || '/', lower(b) || '/') OR starts_with(lower(b) || '/', lower(a) || '/')
$$;

-- Returns `a/`, `a/b/` and `a/b/c/` for `A/b/c`.
CREATE OR REPLACE FUNCTION name_prefixes(name text) RETURNS text[] LANGUAGE plpgsql IMMUTABLE AS $$ BEGIN RETURN ARRAY(
  SELECT array_to_string(parts[:length], '/') || '/'
  FROM string_to_array(lower(name), '/') parts, generate_series(1, cardinality(parts)) length
); END $$;

-- The same as `names_collide`, in a form that the indexes on `holds` and `creator_records` can answer. The character
-- after `/` is `0`, so the range has the names below `name`.
CREATE OR REPLACE FUNCTION collides_by_index(branch text, name text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT (lower(branch) || '/') COLLATE "C" = ANY (name_prefixes(name))
    OR ((lower(branch) || '/') COLLATE "C" > lower(name) || '/' AND (lower(branch) || '/') COLLATE "C" < lower(name) || '0')
$$;

CREATE OR REPLACE FUNCTION is_reserved(branch text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT names_collide(branch, 'hangar/session') OR names_collide(branch, 'hangar/job')
$$;

-- Only `*` and `?` are special in a pattern, and `*` also matches slashes.
CREATE OR REPLACE FUNCTION matches_pattern(branch text, pattern text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
  SELECT branch ILIKE translate(regexp_replace(pattern, '([\\%_])', '\\\1', 'g'), '*?', '%_')
$$;

-- Describes a person's sandbox, for use in a message.
CREATE OR REPLACE FUNCTION whose(person uuid) RETURNS text LANGUAGE sql STABLE AS $$
  SELECT coalesce('a sandbox of ' || email_of(person), 'a sandbox with no person')
$$;

CREATE OR REPLACE FUNCTION session_or_job(s sessions) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT CASE WHEN s.job THEN 'job' ELSE 'session' END
$$;

-- Refuses the default branch and protected branches. It checks every Repository resource with this identity, so that a
-- second resource for the same repository cannot lift a protection.
CREATE OR REPLACE FUNCTION protection(repo text, name text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT cause('BranchProtected', format(
    '%s is %s, which no sandbox may push to; work on another branch and open a pull request',
    $2, CASE WHEN lower($2) = lower(default_branch) THEN 'the default branch' ELSE 'a protected branch' END))
  FROM repositories
  WHERE identity = repo AND (lower($2) = lower(default_branch)
    OR EXISTS (SELECT FROM unnest(protected_branches) pattern WHERE matches_pattern($2, pattern)))
  LIMIT 1
); END $$;

-- Lists who created each branch. A push that creates a branch is included while its outcome is pending or unknown.
CREATE OR REPLACE VIEW creations WITH (security_invoker) AS
  SELECT repository_identity, branch, person_id, session_id, sandbox_id, dispatch_id, first_commit,
    created_at, false AS pending
  FROM creator_records
  UNION ALL
  SELECT repository_identity, branch, person_id, session_id, sandbox_id, dispatch_id, new_commit,
    started_at, true
  FROM ref_updates u WHERE outcome IN ('pending', 'unknown') AND kind = 'create'
    AND NOT EXISTS (SELECT FROM creator_records r
      WHERE (r.repository_identity, r.branch) = (u.repository_identity, u.branch) AND r.ref_update_id >= u.id);
GRANT SELECT ON creations TO hangar_app;

-- Refuses a branch on which someone else's sandbox may have planted commits.
CREATE OR REPLACE FUNCTION other_author_refusal(repo text, name text, person uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT cause(reason, format('%s was %s by %s; an admin can take it with takeBranch (take_branch in the API)',
      name, verb, whose(person_id)))
    || jsonb_build_object('creator', email_of(person_id), 'creator_sandbox', sandbox_id)
  FROM (
    SELECT 'BranchCreatedByAnother' AS reason, 'created' AS verb, person_id, sandbox_id FROM creations
    WHERE repository_identity = repo AND branch = name AND (person_id = person) IS NOT TRUE
    UNION ALL
    SELECT 'BranchPushedByAnother', 'pushed to', person_id, sandbox_id FROM ref_updates
    WHERE repository_identity = repo AND branch = name AND (person_id = person) IS NOT TRUE
      AND outcome <> 'rejected' AND NOT by_admin
      AND NOT EXISTS (SELECT FROM creator_records WHERE repository_identity = repo AND branch = name)
  ) authors
  ORDER BY reason LIMIT 1
); END $$;

-- Refuses a base branch on which someone else's sandbox may have planted commits. Holds do not matter, since a base is
-- only read. A protected base is always allowed, since no sandbox can have pushed to it.
CREATE OR REPLACE FUNCTION base_branch_refusal(repo text, name text, person uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT refusal || jsonb_build_object('message', 'the base branch ' || (refusal->>'message'))
  FROM other_author_refusal(repo, name, person) refusal WHERE protection(repo, name) IS NULL
); END $$;

-- Refuses a branch that another session holds or, failing that, one whose name collides with a branch that another
-- session holds. `asker` is the id of the session that wants the branch.
CREATE OR REPLACE FUNCTION hold_refusal(repo text, name text, asker uuid) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT CASE WHEN h.branch = name
    THEN cause('BranchHeld', format(
      '%s is held by %s; an admin can close that session, or take the branch with takeBranch (take_branch in the API)',
      name, holder))
    ELSE cause('BranchBlocked', format(
      '%s collides with %s, which is held by %s; choose another name, or ask an admin to close that session',
      name, h.branch, holder))
    END || jsonb_build_object('holder', s.id, 'holder_person', email_of(s.person_id))
  FROM holds h JOIN sessions s ON s.id = h.session_id,
    format('the %s %s (%s)', session_or_job(s), s.resource_name, coalesce(email_of(s.person_id), 'no person')) holder
  WHERE h.repository_identity = repo AND collides_by_index(h.branch, name) AND s.id <> asker
  ORDER BY h.branch = name DESC LIMIT 1
); END $$;

-- Refuses a name that collides with a branch that another session's pending push is creating. An identical name counts
-- only if `same_name` is true.
CREATE OR REPLACE FUNCTION pending_branch_collision(repo text, name text, asker uuid, same_name boolean) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT cause('BranchBlocked', format(
    '%s collides with %s, which %s is creating; choose another name', name, branch, whose(person_id)))
  FROM ref_updates
  WHERE repository_identity = repo AND outcome = 'pending' AND kind = 'create' AND session_id <> asker
    AND names_collide(branch, name) AND (same_name OR branch <> name)
  LIMIT 1
); END $$;

-- Refuses a name that collides with an existing branch that an open session created. That branch is still in use, and
-- the forge would reject the colliding name.
CREATE OR REPLACE FUNCTION created_branch_collision(repo text, name text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  WITH colliding AS MATERIALIZED (
    SELECT branch, person_id, session_id FROM creator_records
    WHERE repository_identity = repo AND branch <> name AND collides_by_index(branch, name))
  SELECT cause('BranchBlocked', format(
    '%s collides with %s, which %s created; choose another name', name, r.branch, whose(r.person_id)))
  FROM colliding r
  WHERE (SELECT true FROM holds WHERE session_id = r.session_id)
    AND (SELECT commit FROM branch_tips t WHERE (t.repository_identity, t.branch) = (repo, r.branch)) IS NOT NULL
  LIMIT 1
); END $$;

-- Refuses a person who may not choose branch names in this repository. Anyone may still name a branch to continue their
-- own earlier work on it.
CREATE OR REPLACE FUNCTION naming_refusal(repo repositories, name text, person uuid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT cause('BranchNamingNotAllowed', format(
    'only admins may name a branch on %s; leave the branch out, or ask an admin to set customBranches: Members',
    repo.name))
  WHERE NOT (repo.members_name_branches OR is_admin(person)
    OR EXISTS (SELECT FROM creator_records r JOIN ref_updates u ON u.id = r.ref_update_id
      WHERE r.repository_identity = repo.identity AND r.branch = $2 AND r.person_id = person AND u.outcome = 'accepted')
    OR EXISTS (SELECT FROM sessions
      WHERE repository_identity = repo.identity AND branch = $2 AND person_id = person AND state = 'closed'))
); END $$;

-- Refuses a name that is reserved for the branches that Hangar names itself.
CREATE OR REPLACE FUNCTION reservation(name text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('BranchReserved', format(
    '%s is reserved: only Hangar names branches at or under hangar/session and hangar/job; choose another name',
    name))
  WHERE is_reserved(name)
$$;

-- Applies the rules on a named branch that even an admin's takeBranch cannot override.
CREATE OR REPLACE FUNCTION non_overridable_refusal(repo repositories, name text, person uuid, session uuid) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce(
    naming_refusal(repo, $2, person),
    protection(repo.identity, $2),
    (SELECT reservation($2)
      WHERE NOT EXISTS (SELECT FROM creations WHERE repository_identity = repo.identity AND branch = $2)
        AND NOT EXISTS (SELECT FROM with_kept_work(repo.identity, $2, person))),
    (SELECT hold FROM hold_refusal(repo.identity, $2, session) hold WHERE hold->>'reason' = 'BranchBlocked'),
    pending_branch_collision(repo.identity, $2, session, same_name => false),
    created_branch_collision(repo.identity, $2))
); END $$;

-- Returns why the session may not create, update or delete the branch, or null if it may.
CREATE OR REPLACE FUNCTION push_refusal(s sessions, name text, kind text) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT coalesce(protection(s.repository_identity, name), CASE
    WHEN name = s.branch THEN
      CASE WHEN kind = 'delete' THEN cause('OwnBranch', 'a session cannot delete its own branch') END
    ELSE coalesce(
      (SELECT hold FROM hold_refusal(s.repository_identity, name, s.id) hold
        WHERE kind = 'create' OR hold->>'reason' = 'BranchHeld'),
      CASE
        WHEN NOT starts_with(name, 'hangar/') THEN cause('NotThisSessionsBranch', format(
          'this session may push only to %s, and to branches of its own under hangar/', s.branch))
        WHEN is_reserved(name) THEN reservation(name)
        WHEN kind = 'create' AND names_collide(name, s.branch) THEN
          cause('BranchBlocked', format('%s collides with this session''s own branch, %s', name, s.branch))
        WHEN kind = 'create' THEN pending_branch_collision(s.repository_identity, name, s.id, same_name => true)
        -- The forge must have accepted this session's creation of the branch. If the outcome is pending or unknown, the
        -- branch may be someone else's.
        WHEN (SELECT bool_and(c.session_id = s.id) AND bool_or(u.outcome = 'accepted')
            FROM creations c JOIN creator_records r USING (repository_identity, branch)
            JOIN ref_updates u ON u.id = r.ref_update_id
            WHERE c.repository_identity = s.repository_identity AND c.branch = name) IS NOT TRUE THEN
          cause('NotThisSessionsBranch', format('%s was not created by this session', name))
      END)
  END)
); END $$;

CREATE POLICY with_session ON holds FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
GRANT SELECT ON holds TO hangar_app;

CREATE POLICY with_session ON creator_records FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM sessions s WHERE s.id = session_id));
GRANT SELECT ON creator_records TO hangar_app;

CREATE POLICY with_repository ON branch_tips FOR SELECT TO hangar_app
  USING (EXISTS (SELECT FROM repositories WHERE identity = repository_identity));
GRANT SELECT ON branch_tips TO hangar_app;

-- Records the commit at which a branch was seen, unless a later sighting is already recorded. A null `tip` means that
-- the branch does not exist.
CREATE OR REPLACE FUNCTION note_tip(repo text, name text, tip text, seen timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO branch_tips AS t (repository_identity, branch, commit, as_of) VALUES (repo, name, tip, seen)
  ON CONFLICT (repository_identity, branch) DO UPDATE SET commit = tip, as_of = seen WHERE t.as_of <= seen;
END $$;

CREATE OR REPLACE VIEW api_branches WITH (security_invoker) AS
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
GRANT SELECT ON api_branches TO hangar_app;
