ALTER TABLE repositories
  ADD COLUMN slack_channels text[] NOT NULL DEFAULT '{}',
  ADD COLUMN slack_default_in text[] NOT NULL DEFAULT '{}';

-- The session that each thread talks to. `read_to` is the thread's last message that the agent has been told of.
CREATE TABLE slack_threads (
  channel text,
  thread text,
  session_id uuid NOT NULL UNIQUE REFERENCES sessions,
  read_to text NOT NULL,
  PRIMARY KEY (channel, thread)
);
CALL secure('slack_threads');

-- What the gateway has to do in Slack.
CREATE TABLE slack_tasks (
  id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
  -- A task stays for a week after it is done, so that a second one with its key is dropped.
  key text NOT NULL UNIQUE,
  -- Both are null for a direct message.
  channel text,
  thread text,
  -- For a mention, the id of its message in Slack.
  mention text,
  -- Null once the task is done.
  work jsonb,
  -- What the task has posted so far.
  state jsonb NOT NULL DEFAULT '{}',
  attempt integer NOT NULL DEFAULT 0,
  -- The attempts since the last one that went well. It is zero only while no gateway has the task and nothing has failed.
  tries integer NOT NULL DEFAULT 0,
  has_news boolean NOT NULL DEFAULT false,
  due_at timestamptz NOT NULL DEFAULT now(),
  created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX ON slack_tasks (due_at) WHERE work IS NOT NULL;
CREATE INDEX ON slack_tasks (created_at);
CALL secure('slack_tasks');

CREATE TABLE notification_choices (
  person_id uuid PRIMARY KEY REFERENCES people,
  chosen jsonb NOT NULL
);
CALL secure('notification_choices');
