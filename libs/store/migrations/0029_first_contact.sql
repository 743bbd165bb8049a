-- How many of the requests were for a model with no price of its own.
ALTER TABLE model_usage ADD unpriced_requests bigint NOT NULL DEFAULT 0;

-- The job that holds the branch for which a follow-up waits.
ALTER TABLE forge_tasks ADD waits_for uuid;

-- The checks that `hangar-operator doctor` asks of the server and of the gateway.
CREATE TABLE checkups (
  id uuid NOT NULL,
  service text NOT NULL CHECK (service IN ('server', 'gateway')),
  asked_at timestamptz NOT NULL DEFAULT now(),
  is_taken boolean NOT NULL DEFAULT false,
  -- Null until the service has answered.
  findings jsonb,
  PRIMARY KEY (id, service)
);
CALL secure('checkups');
