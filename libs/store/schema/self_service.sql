-- Repositories that admins add on the web. The server stores what was asked for, a gateway asks the forge for the
-- default branch, and the operator makes the resource.

CREATE POLICY admins ON self_service_offer FOR SELECT TO hangar_app USING ((SELECT current_is_admin()));
GRANT SELECT ON self_service_offer TO hangar_app;

CREATE OR REPLACE FUNCTION operator_offer_self_service(offered jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO self_service_offer (offer) SELECT offered WHERE NOT EXISTS (SELECT FROM self_service_offer WHERE offer = offered)
  ON CONFLICT (is_only_row) DO UPDATE SET offer = offered
$$;
CALL expose('operator_offer_self_service', 'hangar_operator');

CREATE OR REPLACE FUNCTION announce_web_repository() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify('hangar_repository', '');
  RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF revision, is_removed ON web_repositories
  FOR EACH ROW EXECUTE FUNCTION announce_web_repository();

-- True if the settings' access list lets the person in. Two empty lists let everyone in.
CREATE OR REPLACE FUNCTION settings_admit(settings jsonb, person uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT (settings->'people' = '[]' AND settings->'groups' = '[]') OR settings->'people' ? email OR settings->'groups' ?| groups
  FROM people WHERE id = person
$$;

-- Returns why an admin may not store these settings, or null if they may.
CREATE OR REPLACE FUNCTION settings_refusal(credential text, settings jsonb, person uuid) RETURNS jsonb
LANGUAGE sql STABLE AS $$
  SELECT CASE
    WHEN NOT EXISTS (SELECT FROM self_service_offer WHERE offer->'credentials' ? credential) THEN
      cause('NotSelfService', format('the credential %s is not marked selfService in the chart''s values', credential))
    WHEN NOT EXISTS (SELECT FROM self_service_offer WHERE offer->'classes' ? (settings->>'sandbox_class')) THEN
      cause('NotSelfService', format('there is no SandboxClass %s that is marked selfService', settings->>'sandbox_class'))
    WHEN NOT settings_admit(settings, person) THEN
      cause('NoAccess', 'add yourself to the people or the groups, or you could not change this repository again') END
$$;

CREATE OR REPLACE FUNCTION audit_repository(action text, w web_repositories, person uuid) RETURNS void LANGUAGE sql AS $$
  INSERT INTO audit_log (action, person, repository, repository_identity, detail)
  -- The scripts stay out of the audit log, which has no retention.
  VALUES (action, email_of(person), w.name, w.identity,
    w.settings - '{setup, start, check}'::text[] || jsonb_build_object('credential', w.credential))
$$;

-- `wanted` has the name, the url and its identity, the credential and the settings. Returns a refusal, or null.
CREATE OR REPLACE FUNCTION app_add_repository(wanted jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := lock_current_person();
  w CONSTANT web_repositories := jsonb_populate_record(NULL::web_repositories, wanted);
  refusal jsonb;
BEGIN
  IF NOT is_admin(person) THEN
    RETURN cause('NotAnAdmin', 'only an admin may add a repository');
  END IF;
  PERFORM lock_repository('the names of repositories');
  refusal := coalesce(settings_refusal(w.credential, w.settings, person),
    (SELECT cause('UrlTaken', format('the Repository %s already has this URL', name)) FROM (
      SELECT name, identity FROM repositories UNION SELECT name, identity FROM web_repositories) known
      WHERE identity = w.identity LIMIT 1),
    -- A list outlives its Repository, since it still decides who sees the rooms.
    no_access(person, ARRAY(SELECT key FROM access_lists WHERE split_part(key, ' ', 2) = w.identity)),
    (SELECT cause('NameTaken', format('another Repository is called %s; choose another name', name)) FROM (
      SELECT name FROM repositories UNION SELECT name FROM web_repositories) known WHERE name = w.name),
    (SELECT cause('NameTaken', format('an earlier Repository called %s was open only to %s, and this one would open its '
        'rooms to others; name no one else, or choose another name', w.name, array_to_string(people || groups, ', ')))
      FROM access_lists WHERE key = access_key(w.name, w.identity) AND NOT (to_jsonb(people) @> (w.settings->'people')
        AND to_jsonb(groups) @> (w.settings->'groups') AND (w.settings->'people') || (w.settings->'groups') <> '[]')));
  IF refusal IS NOT NULL THEN
    RETURN refusal;
  END IF;
  INSERT INTO web_repositories (name, identity, url, credential, settings, changed_by, inspect_at)
  VALUES (w.name, w.identity, w.url, w.credential, w.settings, person, now());
  PERFORM audit_repository('repository.added', w, person);
  RETURN NULL;
END $$;
CALL expose('app_add_repository', 'hangar_app');

-- Replaces a repository's settings. Null settings remove the repository. Returns a refusal, or null.
CREATE OR REPLACE FUNCTION app_change_repository(repository_name text, new_settings jsonb) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  person CONSTANT uuid := lock_current_person();
  w web_repositories;
  refusal jsonb;
BEGIN
  IF NOT is_admin(person) THEN
    RETURN cause('NotAnAdmin', 'only an admin may change a repository');
  END IF;
  PERFORM lock_repository(identity) FROM web_repositories WHERE name = repository_name;
  SELECT * INTO w FROM web_repositories WHERE name = repository_name AND NOT is_removed FOR UPDATE;
  refusal := CASE
    WHEN NOT EXISTS (SELECT FROM app_repository_details() d WHERE d->>'name' = repository_name) THEN no_such('repository')
    WHEN w.name IS NULL THEN cause('NotSelfService', 'this Repository was applied with kubectl, so change it there')
    WHEN new_settings IS NOT NULL THEN settings_refusal(w.credential, new_settings, person)
    ELSE (SELECT cause('RepositoryInUse', format('close its open sessions and jobs first (%s), so that their work is saved',
        count(*))) FROM holds h JOIN sessions s ON s.id = h.session_id
      WHERE h.repository_identity = w.identity AND s.repository = w.name AND agentless IS NULL HAVING count(*) > 0) END;
  IF refusal IS NOT NULL THEN
    RETURN refusal;
  ELSIF new_settings IS NULL THEN
    PERFORM close_session(s.id, person, repository_gone(w.name)) FROM holds h JOIN sessions s ON s.id = h.session_id
    WHERE h.repository_identity = w.identity AND s.repository = w.name;
    -- No session may open while the operator is yet to delete the resource.
    DELETE FROM repositories WHERE name = w.name AND self_service;
    -- The operator has made no resource for a repository that was never found.
    DELETE FROM web_repositories WHERE name = w.name AND default_branch IS NULL;
    UPDATE web_repositories SET is_removed = true WHERE name = w.name;
  ELSE
    UPDATE web_repositories
    SET settings = new_settings, changed_by = person, revision = revision + 1, inspect_at = now(), trouble = NULL
    WHERE name = w.name RETURNING * INTO w;
  END IF;
  PERFORM audit_repository(CASE WHEN new_settings IS NULL THEN 'repository.removed' ELSE 'repository.changed' END, w, person);
  RETURN NULL;
END $$;
CALL expose('app_change_repository', 'hangar_app');

-- Describes a Repository that was applied with kubectl, in the terms of the web's settings.
CREATE OR REPLACE FUNCTION settings_of(repo repositories) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT jsonb_build_object('setup', repo.setup, 'start', repo.start_script, 'check', repo.check_script,
    'cache', repo.cache_key_files IS NOT NULL, 'people', coalesce(people, '{}'), 'groups', coalesce(groups, '{}'),
    'protected_branches', repo.protected_branches, 'protected_paths', repo.protected_paths,
    'follow_reviews', repo.follow_reviews, 'fix_checks', repo.fix_checks)
  FROM (SELECT) one_row LEFT JOIN access_lists ON key = access_key(repo.name, repo.identity)
$$;

-- Lists the repositories that the current admin may use. Admins are not exempt from an access list.
CREATE OR REPLACE FUNCTION app_repository_details() RETURNS SETOF jsonb LANGUAGE sql STABLE AS $$
  SELECT to_jsonb(known) || jsonb_build_object('trial_id', (SELECT id FROM sessions
    WHERE (repository, repository_identity, agentless) = (name, identity, 'trial') AND NOT reads && barred_keys
    ORDER BY created_at DESC LIMIT 1))
  FROM current_person() person, barred(person) barred_keys, LATERAL (
    SELECT name, identity, url, credential, default_branch, forge, settings, true AS is_editable, trouble,
      trouble IS NULL AND applied_revision < revision AS is_pending
    FROM web_repositories WHERE NOT is_removed AND settings_admit(settings, person)
    UNION ALL
    SELECT name, identity, url, credential, default_branch, forge, settings_of(r), false, NULL, false
    FROM repositories r WHERE access_key(name, identity) <> ALL (barred_keys) AND name NOT IN (SELECT name FROM web_repositories)
  ) known
  WHERE is_admin(person)
$$;
CALL expose('app_repository_details', 'hangar_app');

CREATE OR REPLACE VIEW api_repository_details WITH (security_invoker) AS
  SELECT fields.* FROM app_repository_details() details, jsonb_to_record(details) fields(name text, url text,
    credential text, default_branch text, forge text, settings jsonb, is_editable boolean, is_pending boolean,
    trouble jsonb, trial_id uuid);
GRANT SELECT ON api_repository_details TO hangar_app;

-- Leases the repositories whose forge must be asked, for longer than a gateway takes to ask it.
CREATE OR REPLACE FUNCTION gateway_lease_inspections() RETURNS jsonb LANGUAGE sql AS $$
  WITH leased AS (
    UPDATE web_repositories SET inspect_at = now() + interval '1 minute'
    WHERE name IN (SELECT name FROM web_repositories WHERE inspect_at <= now() LIMIT 8 FOR UPDATE SKIP LOCKED)
    RETURNING jsonb_build_object('url', url, 'credential', credential) AS address)
  SELECT coalesce(jsonb_agg(address), '[]') FROM leased
$$;
CALL expose('gateway_lease_inspections', 'hangar_gateway');

-- `answer` is Ok with the default branch and the kind of forge, or Err with a cause. What was found earlier stays if the
-- forge or its API does not answer now.
CREATE OR REPLACE FUNCTION gateway_end_inspection(address text, answer jsonb) RETURNS void LANGUAGE sql AS $$
  UPDATE web_repositories w SET inspect_at = NULL, default_branch = found.branch, forge = found.kind,
    revision = revision + ((w.default_branch, w.forge) IS DISTINCT FROM (found.branch, found.kind))::integer,
    trouble = CASE WHEN w.default_branch IS NULL THEN answer->'Err' ELSE trouble END
  FROM (SELECT name, coalesce(answer->'Ok'->>'default_branch', default_branch) AS branch,
      coalesce(nullif(answer->'Ok'->>'forge', 'Plain'), forge, answer->'Ok'->>'forge') AS kind
    FROM web_repositories WHERE url = address) found
  WHERE w.name = found.name
$$;
CALL expose('gateway_end_inspection', 'hangar_gateway');

CREATE OR REPLACE FUNCTION operator_web_repositories() RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT coalesce(jsonb_agg(w), '[]') FROM web_repositories w WHERE default_branch IS NOT NULL
$$;
CALL expose('operator_web_repositories', 'hangar_operator');

-- Records whether a revision is usable: `why_not` is null if it is. Each usable revision gets a trial.
CREATE OR REPLACE FUNCTION operator_settle_web_repository(repository text, uid text, settled integer, why_not jsonb)
RETURNS void LANGUAGE plpgsql AS $$
DECLARE
  w web_repositories;
BEGIN
  PERFORM lock_person(changed_by), lock_repository(identity) FROM web_repositories WHERE name = repository;
  UPDATE web_repositories SET resource_uid = coalesce(uid, resource_uid), trouble = why_not
  WHERE name = repository AND revision = settled AND NOT is_removed RETURNING * INTO w;
  IF why_not IS NULL AND w.applied_revision < settled THEN
    UPDATE web_repositories SET applied_revision = settled WHERE name = repository;
    PERFORM start_trial(gen_random_uuid(), r, w.changed_by) FROM repositories r WHERE name = repository AND is_admin(w.changed_by);
  END IF;
END $$;
CALL expose('operator_settle_web_repository', 'hangar_operator');

-- Called once the resource of a removed repository is gone, or once someone has taken the resource over with kubectl.
CREATE OR REPLACE FUNCTION operator_forget_web_repository(repository text) RETURNS void LANGUAGE sql AS $$
  DELETE FROM repositories WHERE name IN (SELECT name FROM web_repositories WHERE name = repository AND is_removed) AND self_service;
  DELETE FROM web_repositories WHERE name = repository;
$$;
CALL expose('operator_forget_web_repository', 'hangar_operator');
