-- The terminals that wait for someone to approve their code. The token becomes a personal one when that happens.
CREATE TABLE terminal_logins (
  code text PRIMARY KEY,
  token_hash bytea NOT NULL,
  expires_at timestamptz NOT NULL
);
CREATE INDEX ON terminal_logins (expires_at);
CALL secure('terminal_logins');

-- A client may choose a dispatch's id, and must not get another's resource name that way.
CREATE INDEX ON dispatches (resource_name);
