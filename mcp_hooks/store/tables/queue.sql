-- name: insert_delivery
INSERT INTO deliveries (subscription_id, event_seq, correlation_id, status, waiting_since, due_at)
VALUES (:subscription_id, :event_seq, :correlation_id, 'pending', :now, :now)

-- name: backlogs
SELECT id, pending_count FROM subscriptions WHERE pending_count > 0 AND ended_at IS NULL

-- name: next_due
SELECT due_at FROM deliveries WHERE subscription_id = :subscription_id AND status = 'pending'
ORDER BY due_at, id  -- if unordered
ORDER BY event_seq  -- if ordered
LIMIT 1

-- name: lease
-- ARRAY() runs the subquery once. PostgreSQL may rerun a plain subquery for each row, and so exceed the limit.
UPDATE deliveries SET leased_by = :worker, due_at = :lease_end
WHERE id IN (  -- if sqlite
WHERE id = ANY(ARRAY(  -- if postgres
    SELECT id FROM deliveries
    WHERE subscription_id = :subscription_id AND status = 'pending' AND due_at <= :now
    ORDER BY due_at, id LIMIT :limit
    FOR UPDATE SKIP LOCKED)  -- if postgres
)
RETURNING id

-- name: lease_oldest
-- Lease nothing while another delivery is in flight, since a redelivery can put an older one ahead of it.
-- Also wait for earlier events that are still to be matched, since they may have to be sent first.
UPDATE deliveries SET leased_by = :worker, due_at = :lease_end
WHERE id IN (
    SELECT id FROM deliveries
    WHERE id = (
        SELECT id FROM deliveries WHERE subscription_id = :subscription_id AND status = 'pending'
        ORDER BY event_seq LIMIT 1
    ) AND status = 'pending' AND due_at <= :now AND NOT EXISTS (
        SELECT 1 FROM deliveries
        WHERE subscription_id = :subscription_id AND status = 'pending' AND due_at > :now AND leased_by IS NOT NULL
    ) AND NOT EXISTS (
        SELECT 1 FROM pending_matches
        WHERE owner = (SELECT owner FROM subscriptions WHERE id = :subscription_id)
            AND pending_matches.event_seq <= deliveries.event_seq
    )
    FOR UPDATE SKIP LOCKED  -- if postgres
)
RETURNING id

-- name: lease_approval_requests
-- The search starts from the requests, which are few, and not from the backlog, which may be long.
UPDATE deliveries SET leased_by = :worker, due_at = :lease_end
WHERE id IN (  -- if sqlite
WHERE id = ANY(ARRAY(  -- if postgres
    SELECT waiting.id FROM events CROSS JOIN deliveries AS waiting
    WHERE type = 'approval_requested' AND waiting.event_seq = seq
        AND seq >= (SELECT MIN(event_seq) FROM deliveries WHERE subscription_id = :subscription_id AND status = 'pending')
        AND waiting.subscription_id = :subscription_id AND waiting.status = 'pending' AND waiting.due_at <= :now
    ORDER BY seq LIMIT :limit
    FOR UPDATE OF waiting SKIP LOCKED)  -- if postgres
)
RETURNING id

-- name: put_back
UPDATE deliveries SET due_at = waiting_since, leased_by = NULL WHERE id IN :ids AND leased_by = :worker

-- name: put_off
UPDATE deliveries SET due_at = :until, leased_by = NULL WHERE id = :id

-- name: skip
UPDATE deliveries SET status = 'skipped', leased_by = NULL, last_error = :reason WHERE id = :id AND status = 'pending'

-- name: lease_for_event
UPDATE deliveries SET leased_by = :worker, due_at = :lease_end WHERE event_seq = :event_seq RETURNING id

-- name: set_watermark
UPDATE deliveries SET watermark = :watermark WHERE id = :id

-- name: extend_leases
UPDATE deliveries SET due_at = :until
    , leased_by = NULL  -- if release
WHERE id IN :ids AND leased_by = :worker
RETURNING id

-- name: insert_attempts
INSERT INTO attempts (delivery_id, started_at, seconds, http_status, error)
SELECT id, :started_at, :seconds, :http_status, :error FROM deliveries WHERE id = :id  -- if sqlite
SELECT * FROM json_to_recordset(:rows)  -- if postgres
    AS attempt (id BIGINT, started_at FLOAT, seconds FLOAT, http_status INTEGER, error TEXT)  -- if postgres
WHERE (SELECT id FROM deliveries WHERE deliveries.id = attempt.id) IS NOT NULL  -- if postgres

-- name: acknowledge
UPDATE deliveries SET status = 'ack', attempts = attempts + 1, leased_by = NULL
WHERE id IN :ids AND status = 'pending'
    AND COALESCE(leased_by, :holder) = :holder  -- if holder

-- name: record_failure
UPDATE deliveries
SET attempts = attempts + 1, leased_by = NULL, resume_at = :resume_at, due_at = :due_at, step = :step,
    not_before = :not_before, last_error = :error, last_failed_at = :now,
    first_failed_at = COALESCE(first_failed_at, :now)
WHERE id = :id AND leased_by = :worker

-- name: give_up
UPDATE deliveries
SET status = :status, leased_by = NULL, last_error = :error, last_failed_at = :now,
    first_failed_at = COALESCE(first_failed_at, :now)
WHERE id = :id AND status = 'pending'

-- name: try_early
UPDATE deliveries
SET resume_at = due_at, early_at = :now, due_at = CASE WHEN not_before > :now THEN not_before ELSE :now END
WHERE id IN (
    SELECT id FROM deliveries
    WHERE subscription_id = :subscription_id AND status = 'pending' AND due_at > :now AND leased_by IS NULL
        AND early_at <= :last_allowed AND due_at > not_before
    LIMIT :limit
)
    AND leased_by IS NULL

-- name: make_due
UPDATE deliveries SET resume_at = COALESCE(resume_at, due_at), due_at = :now
WHERE id IN (
    SELECT id FROM deliveries
    WHERE subscription_id = :subscription_id AND status = 'pending' AND due_at > :now AND leased_by IS NULL
        AND COALESCE(last_failed_at, 0) < :now
    LIMIT :limit
)
    AND leased_by IS NULL

-- name: requeue
UPDATE deliveries SET status = 'pending', waiting_since = :now, due_at = :now, step = 0, not_before = 0, resume_at = NULL
WHERE id IN :ids AND status = :status

-- name: insert_postponed
INSERT INTO pending_matches (owner, event_seq, subscription_ids) VALUES (:owner, :event_seq, :subscription_ids)

-- name: owners_with_postponed
SELECT owner FROM (SELECT DISTINCT owner FROM subscriptions) AS owners
WHERE EXISTS (SELECT 1 FROM pending_matches WHERE pending_matches.owner = owners.owner)

-- name: oldest_postponed
SELECT id, event_seq, subscription_ids FROM pending_matches WHERE owner = :owner ORDER BY event_seq LIMIT :limit

-- name: first_postponed_seq
SELECT MIN(event_seq) FROM pending_matches WHERE owner = (SELECT owner FROM subscriptions WHERE id = :subscription_id)

-- name: delete_postponed
DELETE FROM pending_matches WHERE id = :id

-- name: prune_postponed
DELETE FROM pending_matches WHERE owner NOT IN (SELECT owner FROM subscriptions)

-- name: lease_chosen
UPDATE deliveries SET leased_by = :worker, due_at = :lease_end
WHERE id IN (
    SELECT id FROM deliveries WHERE id = :id AND status = 'pending' AND due_at <= :now
    FOR UPDATE SKIP LOCKED  -- if postgres
)
RETURNING id

-- name: newest_untried
SELECT id FROM deliveries
WHERE subscription_id = :subscription_id AND status = 'pending' AND due_at > :queued_after AND due_at <= :now AND step = 0
ORDER BY due_at DESC, id DESC LIMIT 1

-- name: untried_up_to
-- Adding 0 keeps the planner off the index of due times, which would need the whole backlog sorted.
SELECT id FROM deliveries
WHERE subscription_id = :subscription_id AND status = 'pending' AND event_seq <= :seq AND due_at + 0 <= :now AND step = 0
ORDER BY event_seq DESC LIMIT 1

-- name: overdue_at_step
SELECT id FROM deliveries
WHERE subscription_id = :subscription_id AND status = 'pending' AND step > 0 AND step = :step AND due_at <= :due_by
    AND COALESCE(resume_at, due_at) <= :due_by AND leased_by IS NULL
LIMIT :limit
