-- name: deliveries_by_ids
-- The columns are in the order of the fields of `Event`, and then of `Delivery`.
SELECT events.id, type, time, data, owner, seq, project,
    deliveries.id, subscription_id, correlation_id, status, due_at, attempts, step, resume_at, watermark, last_error,
    first_failed_at, last_failed_at
FROM deliveries JOIN events ON seq = event_seq
WHERE deliveries.id IN :ids
ORDER BY deliveries.id

-- name: delivery_positions
SELECT id, event_seq FROM deliveries
WHERE subscription_id = :subscription_id AND status = :status AND event_seq > :after
    AND event_seq < :before  -- if before
    AND (SELECT time FROM events WHERE seq = event_seq) >= :since  -- if since
    AND EXISTS (SELECT 1 FROM events WHERE seq = event_seq AND (owner IS NULL OR owner IN :owners)  -- if owners
        AND (project IS NULL OR project = :project)  -- if project
    )  -- if owners
ORDER BY event_seq
    DESC  -- if newest_first
LIMIT :limit

-- name: dead_letter_ids
-- A subscription's dead letters are capped, so this reads a bounded number of rows.
SELECT id FROM deliveries
WHERE status = 'dead' AND id > :after
    AND subscription_id || '' IN :subscription_ids  -- if several
    AND subscription_id IN :subscription_ids  -- if one
    AND EXISTS (SELECT 1 FROM events WHERE seq = event_seq AND (owner IS NULL OR owner IN :owners)  -- if owners
        AND (project IS NULL OR project = :project)  -- if project
    )  -- if owners
ORDER BY id LIMIT :limit

-- name: newest_dead_letter_id
SELECT id FROM deliveries WHERE status = 'dead' AND subscription_id IN :subscription_ids
ORDER BY id DESC LIMIT 1 OFFSET :skipped

-- name: retry_afters
SELECT subscription_id, MAX(not_before) AS ends_at FROM (
    SELECT subscription_id, not_before FROM deliveries
    WHERE subscription_id IN :subscription_ids AND status IN ('pending', 'dead') AND not_before > :now
    UNION ALL
    SELECT subscription_id, retry_after_ends FROM breakers WHERE subscription_id IN :subscription_ids AND retry_after_ends > :now
) AS waits
GROUP BY subscription_id

-- name: deliveries_of_events
SELECT id, subscription_id, event_seq, status FROM deliveries WHERE event_seq IN :seqs ORDER BY id

-- name: delivery_owners
SELECT id, subscription_id FROM deliveries WHERE id IN :ids
    AND EXISTS (SELECT 1 FROM events WHERE seq = event_seq AND (owner IS NULL OR owner IN :owners)  -- if owners
        AND (project IS NULL OR project = :project)  -- if project
    )  -- if owners

-- name: attempts_of_delivery
SELECT * FROM attempts WHERE delivery_id = :id ORDER BY started_at

-- name: purge_dead_letters
UPDATE deliveries SET status = 'purged' WHERE id IN :ids AND status = 'dead'

-- name: purged_among
SELECT id FROM deliveries WHERE id IN :ids AND status = 'purged'

-- name: deliveries_in_range
SELECT id, status, waiting_since FROM deliveries WHERE event_seq > :after AND event_seq <= :upto AND status != 'dead'

-- name: close_deliveries
-- An attempt that is in flight may yet be acknowledged, so its delivery is left for later.
UPDATE deliveries SET status = 'failed', leased_by = NULL, last_error = COALESCE(last_error, :error)
WHERE id IN (
    SELECT id FROM deliveries
    WHERE subscription_id = :subscription_id AND status = :status AND (leased_by IS NULL OR due_at <= :now)
    LIMIT :limit
)

-- name: delete_attempts
DELETE FROM attempts WHERE delivery_id IN :ids

-- name: delete_deliveries
DELETE FROM deliveries WHERE id IN :ids
