-- The audit log: how rows are added, and who may read them.

-- Sends each new audit row to the calling service as a Postgres notice, which the service writes to its own log.
CREATE OR REPLACE FUNCTION log_audit_row() RETURNS trigger LANGUAGE plpgsql SET client_min_messages = notice AS $$
BEGIN
  RAISE NOTICE 'audit %', jsonb_strip_nulls(to_jsonb(NEW));
  RETURN NULL;
END $$;
CREATE TRIGGER log AFTER INSERT ON audit_log FOR EACH ROW EXECUTE FUNCTION log_audit_row();

CREATE POLICY admins ON audit_log FOR SELECT TO hangar_app USING ((SELECT current_is_admin()));
GRANT SELECT ON audit_log TO hangar_app;

CREATE POLICY admins ON pushed_commits FOR SELECT TO hangar_app USING ((SELECT current_is_admin()));
GRANT SELECT ON pushed_commits TO hangar_app;

-- Audits an action by the current person. It reads app.user_id directly, because current_person() is already null for
-- an admin who has just removed themselves from the roster.
CREATE OR REPLACE FUNCTION audit_person(action text, detail jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, detail)
  VALUES (action, email_of(nullif(current_setting('app.user_id', true), '')::uuid), detail)
$$;

CREATE OR REPLACE FUNCTION audit_session(action text, s sessions, actor uuid, detail jsonb) RETURNS void
LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, repository, repository_identity, branch, session_id, detail)
  VALUES (action, email_of(actor), s.repository, s.repository_identity, s.branch, s.id, detail)
$$;

-- Audits a push or any other action of a sandbox. A null `repo` means the repository of the sandbox's session.
CREATE OR REPLACE FUNCTION audit_push(action text, sandbox uuid, dispatch uuid, repo text, ref text, old_commit text,
  new_commit text, detail jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO audit_log (action, person, repository, repository_identity, branch, session_id, sandbox_id,
    dispatch_id, asked_by, ref, old_commit, new_commit, detail)
  SELECT action, email_of(s.person_id), coalesce(repo, s.repository),
    CASE WHEN coalesce(repo, s.repository) = s.repository THEN s.repository_identity
      ELSE (SELECT identity FROM repositories WHERE name = repo) END,
    substring(ref FROM '^refs/heads/(.*)'), s.id, sandbox, dispatch,
    (SELECT coalesce(follow_up->>'asked_by', email_of(person_id)) FROM dispatches WHERE id = dispatch),
    ref, old_commit, new_commit, detail
  FROM sandboxes box JOIN sessions s ON s.id = box.session_id WHERE box.id = sandbox;
END $$;
