-- Repositories, sessions and what runs in them.

-- The operator's copy of each valid Repository resource.
CREATE TABLE repositories (
  name text PRIMARY KEY,
  -- Records and holds key on this, so they survive re-creating or renaming the resource.
  identity text NOT NULL,
  url text NOT NULL,
  credential text NOT NULL,
  default_branch text NOT NULL,
  protected_branches text[] NOT NULL,
  members_name_branches boolean NOT NULL,
  also_read text[] NOT NULL,
  setup text,
  clone_filter text,
  sparse_paths text[] NOT NULL,
  forge text NOT NULL CHECK (forge IN ('GitHub', 'Gitea', 'Plain')),
  direct boolean NOT NULL,
  check_script text,
  check_tries integer NOT NULL,
  -- Null unless issues may start jobs.
  issue_label text,
  scan jsonb NOT NULL,
  -- In dollars, in place of the install's.
  dispatch_budget numeric,
  daily_budget numeric
);
CREATE INDEX ON repositories (identity);
CALL secure('repositories');

-- Another name for the same address, or the same name for another, has an access list of its own.
CREATE FUNCTION access_key(name text, identity text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
  SELECT name || ' ' || identity
$$;

-- A Repository's `access`. It outlives the Repository, so that deleting that opens nothing.
CREATE TABLE access_lists (
  key text PRIMARY KEY,
  people text[] NOT NULL,
  groups text[] NOT NULL
);
CALL secure('access_lists');

-- The keys that a person may not use. Nobody, which is null, is on no list.
CREATE FUNCTION barred(person uuid) RETURNS text[] LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT ARRAY(SELECT key FROM access_lists list WHERE NOT EXISTS (
    SELECT FROM people p WHERE id = person AND (email = ANY (list.people) OR p.groups && list.groups)))
); END $$;

CREATE FUNCTION no_access(person uuid, keys text[]) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$ BEGIN RETURN (
  SELECT cause('NoAccess', format('the Repository %s sets access, which does not include %s',
    split_part(key, ' ', 1), coalesce(email_of(person), 'work with no person')))
  FROM unnest(barred(person)) key WHERE key = ANY (keys) LIMIT 1
); END $$;

-- Companions on people's own machines. A revoked one keeps its row, which sessions refer to.
CREATE TABLE companions (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  position bigint GENERATED ALWAYS AS IDENTITY,
  name text NOT NULL,
  person_id uuid NOT NULL REFERENCES people,
  -- Who else may dispatch to it.
  allowed text[] NOT NULL,
  token_hash bytea NOT NULL UNIQUE,
  -- The one process that serves it: the last to start.
  process uuid,
  created_at timestamptz NOT NULL DEFAULT now(),
  seen_at timestamptz,
  revoked_at timestamptz
);
CREATE UNIQUE INDEX ON companions (person_id, name) WHERE revoked_at IS NULL;
CALL secure('companions');

-- It polls more than twice as often as this.
CREATE FUNCTION is_recent(seen timestamptz) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(seen > now() - interval '1 minute', false)
$$;

CREATE FUNCTION may_direct(c companions, person uuid) RETURNS boolean LANGUAGE sql STABLE AS $$
  SELECT coalesce(c.person_id = person OR email_of(person) = ANY (c.allowed), false)
$$;

-- A job has a row here too, under its dispatch's id, so that the rules on branches and sandboxes exist once.
CREATE TABLE sessions (
  id uuid PRIMARY KEY,
  resource_name text NOT NULL,
  -- Null until the operator has made the resource of a session opened on the web.
  resource_uid text UNIQUE,
  repository text NOT NULL,
  repository_identity text NOT NULL,
  -- The access keys of its Repository and of those that it has fetched through alsoRead. What a sandbox
  -- has read may show in the room, so the session is for those who may use them all.
  reads text[] NOT NULL,
  person_id uuid REFERENCES people,
  branch text NOT NULL,
  base_branch text NOT NULL,
  took_branch boolean NOT NULL,
  job boolean NOT NULL,
  -- Where a job was asked for, if it has no room of its own.
  private_room uuid CHECK (private_room IS NULL OR job),
  -- The issue on the forge that a job works on.
  issue bigint CHECK (issue IS NULL OR (job AND person_id IS NULL)),
  pull_request text,
  pull_number bigint,
  -- Null for one that runs in sandbox pods.
  companion_id uuid REFERENCES companions,
  -- What the operator sees in its way now, for the room.
  trouble jsonb,
  -- Against the base branch, as of the last turn.
  changes jsonb,
  -- A refused resource keeps a row, so that it is decided and audited once.
  state text NOT NULL CHECK (state IN ('open', 'closed', 'refused')),
  cause jsonb CHECK ((cause IS NULL) = (state = 'open')),
  created_at timestamptz NOT NULL DEFAULT now(),
  closed_at timestamptz
);
CREATE INDEX ON sessions (repository_identity, branch);
CREATE INDEX ON sessions (created_at) WHERE state = 'open';
CREATE INDEX ON sessions (created_at) WHERE state = 'open' AND resource_uid IS NULL;
CREATE INDEX ON sessions (repository_identity, issue) WHERE issue IS NOT NULL;
CREATE INDEX ON sessions (companion_id) WHERE state = 'open';
CALL secure('sessions');

CREATE TABLE rooms (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  name text NOT NULL,
  -- Null for a private room, which alone may name a repository.
  session_id uuid UNIQUE REFERENCES sessions,
  repository text CHECK (repository IS NULL OR session_id IS NULL),
  last_event bigint NOT NULL DEFAULT 0,
  active_at timestamptz NOT NULL DEFAULT now(),
  created_at timestamptz NOT NULL DEFAULT now()
);
CALL secure('rooms');
ALTER TABLE sessions ADD FOREIGN KEY (private_room) REFERENCES rooms;

-- A pod, or one stretch of a session on a person's own machine.
CREATE TABLE sandboxes (
  id uuid PRIMARY KEY,
  -- Null while it waits in a pool. It is set once.
  session_id uuid REFERENCES sessions,
  pod_name text,
  -- For one that began in a pool: the SandboxClass, and a digest of all that shaped it.
  pool text,
  recipe text,
  companion_token_hash bytea NOT NULL UNIQUE,
  agent_token_hash bytea NOT NULL UNIQUE,
  settings jsonb NOT NULL,
  isolation text CHECK (isolation IN ('enforced', 'waived', 'absent', 'local')),
  -- The end of what `setup` has printed, until the first turn's console takes it over.
  setup_output text,
  -- What the gateway has to tell the console, such as a host that it refused.
  notices text[] NOT NULL DEFAULT '{}',
  -- It has work that is neither on the forge nor in the checkpoint.
  holds_work boolean NOT NULL DEFAULT false,
  -- Set again when a pool gives it out.
  created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
  ready_at timestamptz,
  -- Setting this revokes both tokens.
  ended_at timestamptz,
  cause jsonb CHECK ((cause IS NULL) = (ended_at IS NULL))
);
CREATE UNIQUE INDEX one_live_sandbox ON sandboxes (session_id) WHERE ended_at IS NULL;
CREATE INDEX ON sandboxes (session_id, created_at);
CREATE INDEX ON sandboxes (pool, ended_at) WHERE pool IS NOT NULL;
CALL secure('sandboxes');

-- What lets a session go on in another sandbox. Only a companion can read its format.
CREATE TABLE checkpoints (
  session_id uuid PRIMARY KEY REFERENCES sessions,
  content bytea NOT NULL,
  saved_at timestamptz NOT NULL DEFAULT now()
);
-- It comes compressed.
ALTER TABLE checkpoints ALTER content SET STORAGE EXTERNAL;
CALL secure('checkpoints');

CREATE TABLE dispatches (
  id uuid PRIMARY KEY,
  -- Drawn under the session's row lock, so it is the order in which turns were queued.
  position bigint GENERATED ALWAYS AS IDENTITY,
  session_id uuid NOT NULL REFERENCES sessions,
  resource_name text NOT NULL,
  resource_uid text UNIQUE,
  person_id uuid REFERENCES people,
  -- The request, as the room shows it.
  message_id uuid NOT NULL,
  prompt text NOT NULL,
  brief text NOT NULL,
  phase text NOT NULL DEFAULT 'Queued'
    CHECK (phase IN ('Queued', 'Running', 'Succeeded', 'Failed', 'Cancelled')),
  cause jsonb,
  sandbox_id uuid REFERENCES sandboxes,
  cancel_requested boolean NOT NULL DEFAULT false,
  reply text,
  commit text,
  usage jsonb,
  -- What happened to the branch outside Hangar since the turn before.
  outside_change jsonb,
  queued_at timestamptz NOT NULL DEFAULT now(),
  started_at timestamptz,
  finished_at timestamptz CHECK ((finished_at IS NULL) = (phase IN ('Queued', 'Running')))
);
CREATE UNIQUE INDEX one_turn_at_a_time ON dispatches (session_id) WHERE phase = 'Running';
CREATE INDEX unfinished_dispatches ON dispatches (session_id, position) WHERE finished_at IS NULL;
CREATE INDEX ON dispatches (session_id, position);
CREATE INDEX ON dispatches (position) WHERE resource_uid IS NULL;
CREATE INDEX ON dispatches (person_id, finished_at);
CALL secure('dispatches');

-- Lets a job's companion make one push.
CREATE TABLE delivery_grants (
  -- A job has one at a time.
  dispatch_id uuid PRIMARY KEY REFERENCES dispatches,
  token_hash bytea NOT NULL UNIQUE,
  sandbox_id uuid NOT NULL REFERENCES sandboxes,
  branch text NOT NULL,
  old_commit text NOT NULL,
  new_commit text NOT NULL,
  expires_at timestamptz NOT NULL,
  used boolean NOT NULL DEFAULT false
);
CALL secure('delivery_grants');

CREATE TABLE console_events (
  dispatch_id uuid NOT NULL REFERENCES dispatches,
  number integer NOT NULL,
  at timestamptz NOT NULL DEFAULT now(),
  event jsonb NOT NULL,
  PRIMARY KEY (dispatch_id, number)
);
CALL secure('console_events');

CREATE TABLE holds (
  repository_identity text NOT NULL,
  branch text NOT NULL,
  session_id uuid NOT NULL UNIQUE REFERENCES sessions,
  PRIMARY KEY (repository_identity, branch)
);
CALL secure('holds');

-- One row for each ref of each push, written before anything goes to the forge.
CREATE TABLE ref_updates (
  id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  push_id uuid NOT NULL,
  repository_identity text NOT NULL,
  branch text NOT NULL,
  kind text NOT NULL CHECK (kind IN ('create', 'update', 'delete')),
  old_commit text NOT NULL,
  new_commit text NOT NULL,
  person_id uuid REFERENCES people,
  by_admin boolean NOT NULL,
  session_id uuid NOT NULL REFERENCES sessions,
  sandbox_id uuid NOT NULL REFERENCES sandboxes,
  dispatch_id uuid REFERENCES dispatches,
  -- 'unknown' is final: the forge's report was lost, and another push has moved the branch since.
  outcome text NOT NULL DEFAULT 'pending' CHECK (outcome IN ('pending', 'accepted', 'rejected', 'unknown')),
  forwarded boolean NOT NULL,
  -- A gateway renews this while it handles the push. Once it lapses, any gateway may settle the row.
  leased_until timestamptz NOT NULL,
  started_at timestamptz NOT NULL DEFAULT now(),
  UNIQUE (push_id, branch)
);
CREATE INDEX ON ref_updates (repository_identity, branch, id);
CREATE INDEX pending_ref_updates ON ref_updates (repository_identity) WHERE outcome = 'pending';
CREATE INDEX ON ref_updates (repository_identity, branch) WHERE outcome IN ('pending', 'unknown');
CALL secure('ref_updates');

CREATE TABLE creator_records (
  repository_identity text NOT NULL,
  branch text NOT NULL,
  person_id uuid REFERENCES people,
  session_id uuid NOT NULL REFERENCES sessions,
  sandbox_id uuid NOT NULL REFERENCES sandboxes,
  dispatch_id uuid REFERENCES dispatches,
  first_commit text NOT NULL,
  created_at timestamptz NOT NULL,
  ref_update_id bigint NOT NULL REFERENCES ref_updates,
  PRIMARY KEY (repository_identity, branch)
);
CREATE INDEX ON creator_records (session_id);
CALL secure('creator_records');

-- Where each branch pointed when Hangar last saw it. Null if it was seen to be deleted.
CREATE TABLE branch_tips (
  repository_identity text NOT NULL,
  branch text NOT NULL,
  commit text,
  as_of timestamptz NOT NULL,
  PRIMARY KEY (repository_identity, branch)
);
CALL secure('branch_tips');

CREATE FUNCTION note_tip(repo text, name text, tip text, seen timestamptz) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  INSERT INTO branch_tips AS t VALUES (repo, name, tip, seen)
  ON CONFLICT (repository_identity, branch) DO UPDATE SET commit = tip, as_of = seen WHERE t.as_of <= seen;
END $$;

-- Notifications are hints that carry only a name or an id. Listeners also poll.
CREATE FUNCTION announce_session(session uuid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
  PERFORM pg_notify(CASE WHEN job THEN 'hangar_dispatch' ELSE 'hangar_session' END, resource_name), pg_notify('hangar_work', id::text)
  FROM sessions WHERE id = session;
  PERFORM pg_notify('hangar_work', companion_id::text) FROM sessions WHERE id = session AND companion_id IS NOT NULL;
END $$;

CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  IF TG_TABLE_NAME = 'sessions' THEN
    PERFORM announce_session(NEW.id);
  ELSE
    PERFORM announce_session(NEW.session_id);
  END IF;
  IF TG_TABLE_NAME = 'dispatches' THEN
    PERFORM pg_notify('hangar_dispatch', NEW.resource_name);
  END IF;
  RETURN NULL;
END $$;
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON sessions FOR EACH ROW EXECUTE FUNCTION announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE OF session_id, isolation, ready_at, holds_work, ended_at ON sandboxes
  FOR EACH ROW EXECUTE FUNCTION announce();
CREATE TRIGGER announce AFTER INSERT OR UPDATE ON dispatches FOR EACH ROW EXECUTE FUNCTION announce();
