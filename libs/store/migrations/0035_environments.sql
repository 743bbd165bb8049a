ALTER TABLE repositories ADD start_script text;

-- The key of the authority with which the gateways end TLS for the hosts in hostCredentials. It has at most one row.
CREATE TABLE gateway_authority (
  is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
  private_key text NOT NULL
);
CALL secure('gateway_authority');

-- The ports on which something listens, for previews.
ALTER TABLE sandboxes ADD ports integer[] NOT NULL DEFAULT '{}';

-- What lets a browser into one port of one session.
CREATE TABLE preview_passes (
  token_hash bytea PRIMARY KEY,
  -- True until the link with this token has been followed.
  is_ticket boolean NOT NULL,
  person_id uuid NOT NULL REFERENCES people,
  session_id uuid NOT NULL REFERENCES sessions,
  port integer NOT NULL,
  expires_at timestamptz NOT NULL
);
CREATE INDEX ON preview_passes (expires_at);
CALL secure('preview_passes');

-- The connections that server replicas have asked companions for. A row lives for a moment, so it need not be durable.
CREATE UNLOGGED TABLE preview_calls (
  sandbox_id uuid NOT NULL,
  call jsonb NOT NULL,
  asked_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX ON preview_calls (sandbox_id);
CALL secure('preview_calls');

-- Set for a job in which no agent runs: a builder of the setup cache, or a trial of the scripts.
ALTER TABLE sessions ADD agentless text CHECK (agentless IS NULL OR (job AND agentless IN ('builder', 'trial')));
CREATE INDEX ON sessions (repository_identity, created_at) WHERE agentless IS NOT NULL;

-- Null unless the Repository turns the cache on. An empty list stands for the lock files.
ALTER TABLE repositories ADD cache_key_files text[];

-- Why each builder was started.
CREATE TABLE cache_requests (
  builder uuid PRIMARY KEY REFERENCES sessions,
  asked_by uuid NOT NULL UNIQUE REFERENCES sandboxes,
  key text NOT NULL
);
CALL secure('cache_requests');

-- The archives that builders have stored. Their bytes are on a gateway's disk or in a bucket, under their ids.
CREATE TABLE cache_archives (
  id uuid PRIMARY KEY,
  builder uuid NOT NULL REFERENCES sessions,
  -- The disk or the bucket.
  place text NOT NULL,
  part text NOT NULL CHECK (part IN ('clone', 'setup')),
  key text NOT NULL,
  -- Null until the upload is complete.
  bytes bigint,
  created_at timestamptz NOT NULL DEFAULT now(),
  used_at timestamptz NOT NULL DEFAULT now(),
  expires_at timestamptz NOT NULL
);
CREATE INDEX ON cache_archives (builder);
CALL secure('cache_archives');

-- True for a Repository that an admin added on the web.
ALTER TABLE repositories ADD self_service boolean NOT NULL DEFAULT false;

-- The credentials and the classes that are marked selfService, as the operator last saw them. It has at most one row.
CREATE TABLE self_service_offer (
  is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
  offer jsonb NOT NULL
);
CALL secure('self_service_offer');

-- What admins have asked for on the web. The operator makes a Repository resource of each row.
CREATE TABLE web_repositories (
  name text PRIMARY KEY,
  identity text NOT NULL UNIQUE,
  url text NOT NULL,
  credential text NOT NULL,
  settings jsonb NOT NULL,
  changed_by uuid NOT NULL REFERENCES people,
  -- Both are null until a gateway has asked the forge.
  default_branch text,
  forge text,
  -- When a gateway should ask the forge next. It is null once one has answered.
  inspect_at timestamptz,
  revision integer NOT NULL DEFAULT 1,
  -- The last revision that became usable.
  applied_revision integer NOT NULL DEFAULT 0,
  resource_uid text,
  trouble jsonb,
  is_removed boolean NOT NULL DEFAULT false
);
CALL secure('web_repositories');
