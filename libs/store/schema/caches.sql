-- The setup cache: who may write and read it, when it is built, and what is kept. A `place` is a gateway's disk or a
-- bucket, and each has caches of its own.

-- Returns the archives that a Repository's sandboxes may ask for. One counts only after its builder has succeeded, and
-- only while the Repository may still read all that the builder fetched.
CREATE OR REPLACE FUNCTION usable_archives(repo repositories) RETURNS SETOF cache_archives LANGUAGE sql STABLE AS $$
  SELECT a.* FROM cache_archives a JOIN sessions s ON s.id = a.builder JOIN dispatches d ON d.id = s.id
  WHERE (s.repository, s.repository_identity) = (repo.name, repo.identity) AND s.agentless IS NOT NULL
    AND d.phase = 'Succeeded' AND a.bytes IS NOT NULL AND a.expires_at > now()
    AND s.reads <@ ARRAY(SELECT access_key(name, identity) FROM repositories WHERE name = ANY (repo.name || repo.also_read))
$$;

-- Only a sandbox that is still being set up reads or asks for a cache, so no agent does.
CREATE OR REPLACE FUNCTION cache_reader_refusal(box sandboxes, s sessions) RETURNS jsonb LANGUAGE sql STABLE AS $$
  SELECT CASE WHEN box.id IS NULL THEN revoked()
    WHEN box.ready_at IS NOT NULL OR s.agentless = 'builder' THEN
      cause('CacheRefused', 'only a sandbox that is starting may ask for the cache') END
$$;

-- Returns the id of the newest archive of this part, which is null if there is none. Any clone will do, so the key
-- matters only for what `setup` wrote.
CREATE OR REPLACE FUNCTION gateway_read_cache(token bytea, own_place text, wanted_part text, wanted_key text) RETURNS jsonb
LANGUAGE plpgsql AS $$
DECLARE
  box CONSTANT sandboxes := agents_sandbox(token);
  s CONSTANT sessions := lock_session(box.session_id);
  archive CONSTANT cache_archives := (SELECT a FROM usable_archives(repository_of(s)) a
    WHERE place = own_place AND part = wanted_part AND (part = 'clone' OR key = wanted_key) ORDER BY created_at DESC LIMIT 1);
  -- A clone has nothing from another repository.
  fetched CONSTANT text[] := (SELECT array_remove(reads, access_key(s.repository, s.repository_identity)) FROM sessions
    WHERE id = archive.builder AND archive.part = 'setup');
  refusal CONSTANT jsonb := coalesce(cache_reader_refusal(box, s),
    (SELECT why FROM unnest(fetched) key, also_read_refusal(s, key) why WHERE why IS NOT NULL LIMIT 1));
BEGIN
  IF refusal IS NOT NULL THEN
    RETURN refused(refusal);
  END IF;
  PERFORM authorize_also_read(box, key) FROM unnest(fetched) key;
  -- The time only orders evictions, so it is not worth waiting for another reader.
  UPDATE cache_archives SET used_at = now() WHERE id = (
    SELECT id FROM cache_archives WHERE id = archive.id AND used_at < now() - interval '1 minute' FOR UPDATE SKIP LOCKED);
  RETURN ok(sandbox_context(box) || jsonb_build_object('archive', archive.id));
END $$;
CALL expose('gateway_read_cache', 'hangar_gateway');

-- Starts a builder, unless the cache exists or is being built. A sandbox may have run its branch's own code by now, so
-- it gets one builder at most, and has no say in what that builds.
CREATE OR REPLACE FUNCTION gateway_want_cache(token bytea, own_place text, wanted_key text, is_damaged boolean)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  most_each_hour CONSTANT integer := 10;
  -- Builders share the limit on sandboxes for work with no person, and a gateway's restart can lose every cache at once.
  most_at_once CONSTANT integer := 5;
  box CONSTANT sandboxes := agents_sandbox(token);
  s CONSTANT sessions := (SELECT mine FROM sessions mine WHERE id = box.session_id);
  repo CONSTANT repositories := repository_of(s);
  new_builder CONSTANT uuid := gen_random_uuid();
  refusal jsonb := cache_reader_refusal(box, s);
BEGIN
  IF refusal IS NOT NULL OR repo.name IS NULL THEN
    RETURN coalesce(refusal, repository_gone(s.repository));
  END IF;
  PERFORM lock_repository(repo.identity);
  IF EXISTS (SELECT FROM cache_requests WHERE asked_by = box.id)
    OR EXISTS (SELECT FROM usable_archives(repo) WHERE (place, part, key) = (own_place, 'setup', wanted_key) AND NOT is_damaged)
    OR EXISTS (SELECT FROM agentless_jobs(repo, 'builder') WHERE state = 'open')
    OR (SELECT count(*) >= most_at_once FROM sessions WHERE agentless = 'builder' AND state = 'open')
    -- A build that has just failed would fail again.
    OR (SELECT count(*) >= most_each_hour OR bool_or(r.key = wanted_key AND d.phase = 'Failed')
      FROM agentless_jobs(repo, 'builder') b JOIN cache_requests r ON r.builder = b.id JOIN dispatches d ON d.id = b.id
      WHERE b.created_at > now() - interval '1 hour') THEN
    RETURN NULL;
  END IF;
  refusal := open_agentless_job(new_builder, repo, NULL, 'builder', format('Build the setup cache of %s', repo.name));
  INSERT INTO cache_requests (builder, asked_by, key) SELECT new_builder, box.id, wanted_key WHERE refusal IS NULL;
  RETURN refusal;
END $$;
CALL expose('gateway_want_cache', 'hangar_gateway');

-- Allows a builder's upload. The scripts hold the same token as the companion, so an upload is allowed only while none
-- runs: the clone before they start, and the rest after the companion has killed them and claimed its job.
CREATE OR REPLACE FUNCTION gateway_begin_cache_upload(token bytea, archive uuid, own_place text, new_part text, new_key text,
  max_age_seconds bigint) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
  box CONSTANT sandboxes := agents_sandbox(token);
  is_due CONSTANT boolean := CASE new_part WHEN 'clone' THEN box.setup_output IS NULL AND box.ready_at IS NULL
    ELSE (running_dispatch(box)).id IS NOT NULL END;
BEGIN
  IF box.id IS NULL THEN
    RETURN refused(revoked());
  ELSIF NOT EXISTS (SELECT FROM sessions WHERE id = box.session_id AND agentless = 'builder') THEN
    RETURN refused(cause('CacheRefused', 'only a builder may write a cache'));
  ELSIF NOT is_due THEN
    RETURN refused(cause('CacheRefused', 'a builder may not write a cache while its scripts can run'));
  END IF;
  INSERT INTO cache_archives (id, builder, place, part, key, expires_at)
  VALUES (archive, box.session_id, own_place, new_part, new_key, now() + max_age_seconds * interval '1 second');
  RETURN ok(sandbox_context(box));
END $$;
CALL expose('gateway_begin_cache_upload', 'hangar_gateway');

-- Records an archive's size. A null says that its bytes are gone.
CREATE OR REPLACE FUNCTION gateway_note_archive(archive uuid, size bigint) RETURNS void LANGUAGE sql AS $$
  UPDATE cache_archives SET bytes = size WHERE id = archive
$$;
CALL expose('gateway_note_archive', 'hangar_gateway');

-- Forgets the archives that are of no more use, and then the least recently used ones beyond `max_bytes`. Returns those
-- that the place must keep.
CREATE OR REPLACE FUNCTION gateway_sweep_caches(own_place text, max_bytes bigint) RETURNS uuid[] LANGUAGE sql AS $$
  SELECT lock_repository('the caches');
  DELETE FROM cache_archives WHERE builder IN (SELECT id FROM sessions WHERE agentless IS NOT NULL AND state <> 'open')
    AND id NOT IN (
      SELECT DISTINCT ON (r.name, place, part, CASE part WHEN 'setup' THEN key END) id
      FROM repositories r, usable_archives(r)
      ORDER BY r.name, place, part, CASE part WHEN 'setup' THEN key END, created_at DESC);
  -- Only a missing `setup` part leads to a new build, so a clone outlasts the one that is read just after it.
  DELETE FROM cache_archives WHERE id IN (
    SELECT id FROM (
      SELECT id, sum(bytes) OVER (ORDER BY used_at + (part = 'clone')::integer * interval '1 hour' DESC, id) AS total
      FROM cache_archives WHERE place = own_place AND bytes IS NOT NULL) by_use
    WHERE total > max_bytes);
  SELECT ARRAY(SELECT id FROM cache_archives WHERE place = own_place);
$$;
CALL expose('gateway_sweep_caches', 'hangar_gateway');

-- Warns the room whose sandbox asked for a build that failed. The builder's message may quote what it fetched, so only a
-- room that may read all of that gets it.
CREATE OR REPLACE FUNCTION warn_of_failed_build() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM tell(room_of(asker.id), 'The setup cache was not built, so setup runs in every sandbox: '
    || (NEW.cause->>CASE WHEN b.reads <@ asker.reads THEN 'message' ELSE 'reason' END))
  FROM cache_requests r JOIN sessions b ON b.id = r.builder
  JOIN sandboxes box ON box.id = r.asked_by JOIN sessions asker ON asker.id = box.session_id
  WHERE r.builder = NEW.id AND asker.private_room IS NULL;
  RETURN NULL;
END $$;
CREATE TRIGGER warn_of_failed_build AFTER UPDATE OF finished_at ON dispatches FOR EACH ROW
  WHEN (NEW.id = NEW.session_id AND OLD.finished_at IS NULL AND NEW.phase = 'Failed') EXECUTE FUNCTION warn_of_failed_build();
