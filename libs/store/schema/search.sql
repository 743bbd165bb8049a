-- Searching messages for any part of their text, in any script.
--
-- The index holds every run of three bytes in a message's folded text. That needs no extension and no notion of a word,
-- and one Chinese or Japanese character is already three bytes. The index depends on `folded`, `trigrams` and
-- `search_keys`, so a change to what they return needs an index with a new name.

-- Removes letter case, accents and compatibility forms such as full-width letters.
CREATE OR REPLACE FUNCTION folded(body text) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
  decomposed text;
BEGIN
  IF octet_length(body) = length(body) THEN
    RETURN lower(body COLLATE "C");
  END IF;
  -- The text is normalised in pieces, because the time for a run of accents grows with the square of its length.
  decomposed := (SELECT string_agg(normalize(substr(body, start, 500), NFKD), '' ORDER BY start)
    FROM generate_series(1, length(body), 500) start);
  RETURN replace(translate(lower(regexp_replace(decomposed, '[\u0300-\u036f]+', '', 'g')), 'øłđıς', 'oldiσ'), 'ß', 'ss');
END $$;

CREATE OR REPLACE FUNCTION trigrams(bytes bytea) RETURNS integer[] LANGUAGE plpgsql IMMUTABLE STRICT AS $$ BEGIN RETURN ARRAY(
  SELECT get_byte(bytes, at) * 65536 + get_byte(bytes, at + 1) * 256 + get_byte(bytes, at + 2)
  FROM generate_series(0, length(bytes) - 3) at
); END $$;

-- The final space makes the last two bytes start a trigram too. The names are qualified, since a restore builds the
-- index with an empty search path. The high cost makes the planner prefer the index to calling this for each row.
CREATE OR REPLACE FUNCTION search_keys(body text) RETURNS integer[] LANGUAGE plpgsql IMMUTABLE STRICT COST 10000 AS $$ BEGIN RETURN
  public.trigrams(convert_to(public.folded(body) || ' ', 'UTF8'));
END $$;

-- The first release's search index used this function.
CREATE OR REPLACE FUNCTION words(body text) RETURNS tsvector LANGUAGE sql IMMUTABLE AS $$
  SELECT to_tsvector('simple', regexp_replace(body, '[[:punct:]]+', ' ', 'g'))
$$;
-- The index calls these as the role that inserts the message, so that role needs the grant.
GRANT EXECUTE ON FUNCTION folded, trigrams, search_keys, words TO hangar_app;

-- Splits a query at spaces outside double quotes. A word loses the punctuation that ends a clause.
CREATE OR REPLACE FUNCTION search_terms(query text) RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
  SELECT ARRAY(SELECT coalesce(parts[1], nullif(rtrim(parts[2], ',;:.!?'), ''), parts[2])
    FROM regexp_matches(folded(query), '"([^"]+)"|([^\s"]+)', 'g') parts)
$$;

-- Lists the rooms that the policies would show to the current person, who is barred from these access keys.
CREATE OR REPLACE FUNCTION readable_rooms(barred_keys text[]) RETURNS SETOF uuid LANGUAGE sql STABLE AS $$
  SELECT r.id FROM rooms r LEFT JOIN sessions s ON s.id = r.session_id
  WHERE CASE WHEN s.id IS NULL THEN r.id IN (SELECT current_private_rooms()) ELSE NOT s.reads && barred_keys END
$$;

-- Lists the messages that have every pattern, apart from those about a private room's job that the person may not see.
CREATE OR REPLACE FUNCTION messages_like(patterns text[], barred_keys text[]) RETURNS SETOF messages LANGUAGE sql STABLE AS $$
  SELECT * FROM messages m WHERE folded(body) LIKE ALL (patterns) AND (author_kind = 'user' OR dispatch_id IS NULL
    OR NOT EXISTS (SELECT FROM sessions job WHERE job.id = m.dispatch_id AND job.reads && barred_keys))
$$;

-- Lists the messages that have all of some trigrams or, if there are none, any of others. The planner takes `any_keys` to
-- match most messages, so it is left no other way than the index. With too little memory for the index's result, Postgres
-- would compute the keys of whole pages of messages again.
CREATE OR REPLACE FUNCTION search_candidates(all_keys integer[], any_keys integer[])
RETURNS TABLE (id uuid, place bigint, room_id uuid) LANGUAGE plpgsql STABLE SET enable_seqscan = off SET work_mem = '64MB' AS $$
BEGIN
  IF all_keys = '{}' THEN
    RETURN QUERY SELECT m.id, m.position, m.room_id FROM messages m WHERE search_keys(body) && any_keys;
  ELSE
    RETURN QUERY SELECT m.id, m.position, m.room_id FROM messages m WHERE search_keys(body) @> all_keys;
  END IF;
END $$;

-- Under row-level security, Postgres will not use the index. So this function finds the ids as the owner, and the caller
-- then reads those messages under its own policies.
--
-- It reads the newest messages directly, which is enough for a common term. For a rarer one, the index has few
-- candidates among the rest.
CREATE OR REPLACE FUNCTION app_search(query text, room uuid, before bigint, most bigint) RETURNS SETOF uuid
LANGUAGE plpgsql STABLE AS $$
DECLARE
  barred_keys CONSTANT text[] := barred(required_person());
  terms CONSTANT text[] := search_terms(query);
  patterns CONSTANT text[] := ARRAY(SELECT '%' || regexp_replace(term, '([\\%_])', '\\\1', 'g') || '%' FROM unnest(terms) term);
  all_keys CONSTANT integer[] := ARRAY(SELECT DISTINCT unnest(trigrams(convert_to(term, 'UTF8'))) FROM unnest(terms) term);
  -- A term of two bytes is the start of one of 256 trigrams.
  any_keys CONSTANT integer[] := ARRAY(SELECT get_byte(pair, 0) * 65536 + get_byte(pair, 1) * 256 + third
    FROM (SELECT convert_to(term, 'UTF8') FROM unnest(terms) term WHERE octet_length(term) = 2 LIMIT 1) short (pair),
      generate_series(0, 255) third);
  has_index CONSTANT boolean := EXISTS (SELECT FROM pg_index WHERE indexrelid = to_regclass('message_search') AND indisvalid);
  first_excluded CONSTANT bigint := least(before, (SELECT max(position) + 1 FROM messages));
  oldest_read CONSTANT bigint := CASE WHEN has_index AND all_keys || any_keys <> '{}' THEN first_excluded - 2000 ELSE 0 END;
  found_so_far bigint;
BEGIN
  RETURN QUERY SELECT id FROM messages_like(patterns, barred_keys)
  WHERE terms <> '{}' AND position >= oldest_read AND position < first_excluded AND (room IS NULL OR room_id = room)
    AND room_id IN (SELECT * FROM readable_rooms(barred_keys))
  ORDER BY position DESC LIMIT most;
  GET DIAGNOSTICS found_so_far = ROW_COUNT;
  IF found_so_far = most OR oldest_read <= 0 THEN
    RETURN;
  END IF;
  -- Having a term's trigrams does not prove that a message has the term. The OFFSET delays that test until after the
  -- sort, so that it runs only until enough are found.
  RETURN QUERY SELECT id FROM (
    SELECT id FROM search_candidates(all_keys, any_keys)
    WHERE place < oldest_read AND (room IS NULL OR room_id = room) AND room_id IN (SELECT * FROM readable_rooms(barred_keys))
    ORDER BY place DESC OFFSET 0) candidate
  WHERE (SELECT true FROM messages_like(patterns, barred_keys) WHERE id = candidate.id) LIMIT most - found_so_far;
END $$;
CALL expose('app_search', 'hangar_app');
-- Each search is planned afresh, because the best query plan depends on its terms.
ALTER FUNCTION app_search SET plan_cache_mode = force_custom_plan;
