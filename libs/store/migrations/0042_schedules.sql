CREATE TABLE schedules (
  id uuid PRIMARY KEY,
  position bigint GENERATED ALWAYS AS IDENTITY UNIQUE,
  repository text NOT NULL,
  person_id uuid REFERENCES people,
  cron text NOT NULL,
  time_zone text NOT NULL,
  -- The title, prompt, brief and options of each job.
  job jsonb NOT NULL,
  suspend boolean NOT NULL,
  -- Null while the schedule is suspended or stopped.
  next_at timestamptz,
  stopped jsonb,
  -- Failures before this time do not count towards stopping the schedule.
  saved_at timestamptz NOT NULL,
  -- The Schedule resource that declares this row, and the generation of its spec that the row has.
  resource_name text,
  resource_uid text UNIQUE,
  generation bigint
);
CREATE INDEX ON schedules (person_id);
CALL secure('schedules');

CREATE TABLE schedule_runs (
  position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  schedule_id uuid NOT NULL REFERENCES schedules ON DELETE CASCADE,
  -- The tick that this run is for. Null if a person started it.
  due_at timestamptz,
  at timestamptz NOT NULL DEFAULT clock_timestamp(),
  -- A run has either a job, or the cause for which it was skipped or refused.
  job_id uuid REFERENCES dispatches,
  cause jsonb,
  is_skipped boolean NOT NULL,
  UNIQUE (schedule_id, due_at),
  CHECK ((job_id IS NULL) <> (cause IS NULL))
);
CALL secure('schedule_runs');
