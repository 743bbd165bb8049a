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
