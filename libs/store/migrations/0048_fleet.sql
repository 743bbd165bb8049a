-- Two names collide if one of these keys starts with the other. The C collation lets an index find that range.
CREATE INDEX ON holds (repository_identity, (lower(branch) || '/') COLLATE "C");
CREATE INDEX ON creator_records (repository_identity, (lower(branch) || '/') COLLATE "C");

CREATE INDEX ON sandboxes (pod_name) WHERE ended_at IS NULL AND pool IS NOT NULL;
CREATE INDEX ON sandboxes (pool, created_at) WHERE ended_at IS NULL AND pool IS NOT NULL;

-- How many sessions have a pod: the sum of the rows for one person, for 'no person' or for 'the install'. A change adds a
-- row, so that no transaction has to wait for a counter's lock.
CREATE TABLE pod_counts (
  counted_for text NOT NULL,
  pods bigint NOT NULL
);
CREATE INDEX ON pod_counts (counted_for);
INSERT INTO pod_counts (counted_for, pods)
SELECT counted_for, count(*)
FROM sandboxes box JOIN sessions s ON s.id = box.session_id,
  unnest(ARRAY['the install', coalesce(s.person_id::text, 'no person')]) counted_for
WHERE box.ended_at IS NULL AND box.pod_name IS NOT NULL GROUP BY counted_for;
CALL secure('pod_counts');

-- The ids of the latest readings that the row counts, so that a repeated one is counted once.
ALTER TABLE model_usage ADD COLUMN readings bigint[] NOT NULL DEFAULT '{}';

-- What each person and each repository has spent on the last day on which they spent anything.
CREATE TABLE daily_spending (
  -- A person's id, or a repository's identity.
  spender text PRIMARY KEY,
  day date NOT NULL,
  cost numeric NOT NULL
);
INSERT INTO daily_spending (spender, day, cost)
SELECT spender, day, sum(cost) FROM model_usage, unnest(ARRAY[person_id::text, repository_identity]) spender
WHERE day = (now() AT TIME ZONE 'UTC')::date AND spender IS NOT NULL GROUP BY spender, day;
CALL secure('daily_spending');
