-- The operator's copies of Repository resources, and their access lists.

-- Returns the key of a Repository's access list. The key has both the name and the identity (the repository's address),
-- so a Repository that differs in either one has an access list of its own.
CREATE OR REPLACE FUNCTION access_key(name text, identity text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT name || ' ' || identity
$$;
GRANT EXECUTE ON FUNCTION access_key TO hangar_app;

-- Returns the access keys of the repositories that a person may not use. Work with no person (a null) is denied every
-- restricted repository.
CREATE OR REPLACE FUNCTION barred(person uuid) RETURNS text[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT ARRAY(SELECT key FROM access_lists list WHERE NOT EXISTS (
    SELECT FROM people p WHERE id = person AND (email = ANY (list.people) OR p.groups && list.groups)))
); END $$;

-- Returns a refusal if the person may not use one of the repositories with these access keys.
CREATE OR REPLACE FUNCTION no_access(person uuid, keys text[]) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT cause('NoAccess', format('the Repository %s sets access, which does not include %s',
    split_part(key, ' ', 1), coalesce(email_of(person), 'work with no person')))
  FROM unnest(barred(person)) key WHERE key = ANY (keys) LIMIT 1
); END $$;

-- Returns the access keys that the current person may not use, or null if they are not on the roster.
CREATE OR REPLACE FUNCTION current_barred() RETURNS text[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT barred(person) FROM current_person() person WHERE person IS NOT NULL
); END $$;
CALL expose('current_barred', 'hangar_app');

CREATE POLICY access ON repositories FOR SELECT TO hangar_app
  USING (NOT ARRAY[access_key(name, identity)] && (SELECT current_barred()));
GRANT SELECT (name, identity, default_branch, members_name_branches, forge, direct, follow_reviews, fix_checks, agents)
  ON repositories TO hangar_app;

CREATE OR REPLACE VIEW api_repositories WITH (security_invoker) AS
  SELECT name, default_branch, members_name_branches, identity, agents FROM repositories;
GRANT SELECT ON api_repositories TO hangar_app;

CREATE OR REPLACE FUNCTION repository_gone(name text) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
  SELECT cause('RepositoryNotFound', format('there is no usable Repository named %s', name))
$$;

-- Returns a session's Repository, or null if it was deleted or was re-created with another address.
CREATE OR REPLACE FUNCTION repository_of(s sessions) RETURNS repositories LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT repositories FROM repositories WHERE name = s.repository AND identity = s.repository_identity
); END $$;

CREATE OR REPLACE FUNCTION operator_put_access(name text, identity text, access jsonb) RETURNS void LANGUAGE sql AS $$
  DELETE FROM access_lists WHERE key = access_key(name, identity);
  INSERT INTO access_lists (key, people, groups) SELECT access_key(name, identity), people, groups
  FROM jsonb_to_record(nullif(access, 'null')) list(people text[], groups text[]) WHERE people IS NOT NULL;
$$;
CALL expose('operator_put_access', 'hangar_operator');

-- Stores the operator's copy of a Repository. During an upgrade, the previous release's operator sends no key for a new
-- column, which then reads as null and not as the column's default. So when you add a column, select it with coalesce.
CREATE OR REPLACE FUNCTION operator_put_repository(repo jsonb) RETURNS void LANGUAGE sql AS $$
  INSERT INTO repositories AS r (name, identity, url, credential, default_branch, protected_branches,
    members_name_branches, also_read, setup, clone_filter, sparse_paths, forge, direct, check_script, check_tries,
    issue_label, scan, dispatch_budget, daily_budget, all_project_settings, follow_reviews, fix_checks, forge_tools,
    protected_paths, start_script, cache_key_files, self_service, slack_channels, slack_default_in, mentions)
  SELECT name, identity, url, credential, default_branch, protected_branches,
    members_name_branches, also_read, setup, clone_filter, sparse_paths, forge, direct, check_script, check_tries,
    issue_label, scan, dispatch_budget, daily_budget, coalesce(all_project_settings, false),
    coalesce(follow_reviews, false), coalesce(fix_checks, 0), coalesce(forge_tools, false), coalesce(protected_paths, '{}'),
    start_script, cache_key_files, coalesce(self_service, false), coalesce(slack_channels, '{}'),
    coalesce(slack_default_in, '{}'), coalesce(mentions, '{claude}')
  FROM jsonb_populate_record(NULL::repositories, repo)
  ON CONFLICT (name) DO UPDATE SET identity = excluded.identity, url = excluded.url,
    credential = excluded.credential, default_branch = excluded.default_branch,
    protected_branches = excluded.protected_branches, members_name_branches = excluded.members_name_branches,
    also_read = excluded.also_read, setup = excluded.setup, clone_filter = excluded.clone_filter,
    sparse_paths = excluded.sparse_paths, forge = excluded.forge, direct = excluded.direct,
    check_script = excluded.check_script, check_tries = excluded.check_tries, issue_label = excluded.issue_label,
    scan = excluded.scan, dispatch_budget = excluded.dispatch_budget, daily_budget = excluded.daily_budget,
    all_project_settings = excluded.all_project_settings, follow_reviews = excluded.follow_reviews,
    fix_checks = excluded.fix_checks, forge_tools = excluded.forge_tools, protected_paths = excluded.protected_paths,
    start_script = excluded.start_script, cache_key_files = excluded.cache_key_files,
    slack_channels = excluded.slack_channels, slack_default_in = excluded.slack_default_in, mentions = excluded.mentions,
    self_service = coalesce((repo->>'self_service')::boolean, r.self_service)
  WHERE to_jsonb(r) - 'agents' IS DISTINCT FROM to_jsonb(excluded) - 'agents';
  SELECT operator_put_access(repo->>'name', repo->>'identity', repo->'access');
$$;
CALL expose('operator_put_repository', 'hangar_operator');

CREATE OR REPLACE FUNCTION operator_drop_repository(repository text) RETURNS void LANGUAGE sql AS $$
  DELETE FROM repositories WHERE name = repository
$$;
CALL expose('operator_drop_repository', 'hangar_operator');
