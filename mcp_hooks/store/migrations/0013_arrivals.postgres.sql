-- `store/arrivals.py` explains what this table and function are for.

CREATE TABLE arrivals (
    number BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    id TEXT NOT NULL,
    type TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    owner TEXT,
    tool TEXT,
    data TEXT NOT NULL,
    arrived_at DOUBLE PRECISION NOT NULL,
    revision TEXT NOT NULL,               -- of the subscriptions that the event was matched with
    wanted_by TEXT[],
    postponed JSON,                       -- for each owner, the ids of the subscriptions that may want the event
    -- A row that the log's indexes cannot hold would keep every later row from being numbered.
    CHECK (octet_length(id) <= 2000 AND octet_length(type) <= 2000)
) WITH (vacuum_truncate = off);           -- Truncating would lock the writers out.

CREATE FUNCTION number_arrivals(process TEXT) RETURNS void LANGUAGE plpgsql AS $$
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
        INSERT INTO events (seq, id, type, time, logged_at, owner, tool, data)
        SELECT seq, id, type, time, logged_at, owner, tool, data FROM numbered
    ), advanced AS (
        UPDATE state SET head = newest.seq, clock = newest.logged_at
        FROM (SELECT seq, logged_at FROM numbered ORDER BY seq DESC LIMIT 1) AS newest
    ), postponed AS (
        -- If the subscriptions have changed since an event was matched, all callers' subscriptions are matched again.
        INSERT INTO deliveries (subscription_id, event_seq, correlation_id, status, waiting_since, due_at, watermark)
        SELECT 'unmatched/' || undecided.owner, seq, '', 'unmatched', arrived_at, arrived_at, undecided.ids::text
        FROM numbered, LATERAL (
            SELECT key AS owner, value AS ids FROM json_each(postponed) WHERE revision = log.revision
            UNION ALL
            SELECT subscriptions.owner, json_agg(subscriptions.id) FROM subscriptions
            WHERE revision <> log.revision AND kind <> 'config' GROUP BY subscriptions.owner
        ) AS undecided
        WHERE revision <> log.revision OR postponed IS NOT NULL
    ), pending AS (
        INSERT INTO deliveries (subscription_id, event_seq, correlation_id, status, waiting_since, due_at)
        SELECT wanting, seq, gen_random_uuid()::text, 'pending', arrived_at, arrived_at
        FROM numbered, unnest(wanted_by) AS wanting
        WHERE revision = log.revision OR (SELECT kind FROM subscriptions WHERE subscriptions.id = wanting) = 'config'
        ORDER BY seq
        RETURNING subscription_id
    )
    SELECT json_object_agg(subscription_id, count) INTO counts
    FROM (SELECT subscription_id, count(*) FROM pending GROUP BY subscription_id) AS added;

    -- Workers change these rows in the same order, so neither can hold one that the other needs next.
    FOR queued IN SELECT * FROM json_each_text(counts) ORDER BY key COLLATE "C" LOOP
        UPDATE subscriptions SET pending_count = pending_count + queued.value::bigint WHERE id = queued.key;
    END LOOP;
    PERFORM pg_notify('mcp_hooks', process);
END
$$;
