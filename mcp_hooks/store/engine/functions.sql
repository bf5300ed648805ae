-- PostgreSQL's functions. They are recreated after every migration, so a change here needs a migration, even if empty.

CREATE OR REPLACE FUNCTION require_format(known INTEGER) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT version FROM state) > known THEN
        RAISE EXCEPTION 'it has a newer format' USING ERRCODE = 'MH001';
    END IF;
    RETURN true;
END
$$;

-- `store/tables/arrivals.py` explains what this function is for.
CREATE OR REPLACE FUNCTION number_arrivals(process TEXT) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    log state;
    counts JSON;
    queued RECORD;
BEGIN
    IF NOT EXISTS (SELECT number FROM arrivals ORDER BY number LIMIT 1) THEN
        RETURN;
    END IF;
    -- This row's lock is held until the commit, so no position can become visible before an earlier one.
    SELECT * INTO log FROM state FOR UPDATE;

    WITH taken AS (
        DELETE FROM arrivals WHERE number = ANY(ARRAY(SELECT number FROM arrivals ORDER BY number LIMIT 5000))
        RETURNING *
    ), unseen AS (
        -- A writer that got no answer sends its events again.
        SELECT DISTINCT ON (id) * FROM taken
        WHERE (SELECT seq FROM events WHERE events.id = taken.id) IS NULL
        ORDER BY id, number
    ), numbered AS (
        SELECT *, log.head + row_number() OVER by_arrival AS seq,
            GREATEST(log.clock, max(arrived_at) OVER by_arrival) AS logged_at
        FROM unseen WINDOW by_arrival AS (ORDER BY number)
    ), logged AS (
        INSERT INTO events (seq, id, type, time, logged_at, owner, project, tool, data)
        SELECT seq, id, type, time, logged_at, owner, project, tool, data FROM numbered
    ), advanced AS (
        UPDATE state SET head = newest.seq, clock = newest.logged_at
        FROM (SELECT seq, logged_at FROM numbered ORDER BY seq DESC LIMIT 1) AS newest
    ), postponed AS (
        -- If the subscriptions have changed since an event was matched, all callers' subscriptions are matched again.
        INSERT INTO pending_matches (owner, event_seq, subscription_ids)
        SELECT undecided.owner, seq, undecided.ids::text
        FROM numbered, LATERAL (
            SELECT key AS owner, value AS ids FROM json_each(postponed) WHERE matched_revision = log.revision
            UNION ALL
            SELECT subscriptions.owner, json_agg(subscriptions.id) FROM subscriptions
            WHERE matched_revision <> log.revision AND kind <> 'config' AND ended_at IS NULL GROUP BY subscriptions.owner
        ) AS undecided
        WHERE matched_revision <> log.revision OR postponed IS NOT NULL
    ), pending AS (
        INSERT INTO deliveries (subscription_id, event_seq, correlation_id, status, waiting_since, due_at)
        SELECT wanting, seq, gen_random_uuid()::text, 'pending', arrived_at, arrived_at
        FROM numbered, unnest(wanted_by) AS wanting
        WHERE matched_revision = log.revision
            OR (SELECT kind FROM subscriptions WHERE subscriptions.id = wanting AND ended_at IS NULL) = 'config'
        ORDER BY seq
        RETURNING subscription_id
    )
    SELECT json_object_agg(subscription_id, count) INTO counts
    FROM (SELECT subscription_id, count(*) FROM pending GROUP BY subscription_id) AS added;

    -- Workers lock these rows in the same order, which prevents deadlocks.
    FOR queued IN SELECT * FROM json_each_text(counts) ORDER BY key COLLATE "C" LOOP
        UPDATE subscriptions SET pending_count = pending_count + queued.value::bigint WHERE id = queued.key;
    END LOOP;
    PERFORM pg_notify('mcp_hooks', process);
END
$$;
