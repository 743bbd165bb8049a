ALTER TABLE repositories ADD start_script text;

-- The key of the authority with which the gateways end TLS for the hosts in hostCredentials. It has at most one row.
CREATE TABLE gateway_authority (
  is_only_row boolean PRIMARY KEY DEFAULT true CHECK (is_only_row),
  private_key text NOT NULL
);
CALL secure('gateway_authority');
