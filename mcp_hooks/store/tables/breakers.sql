-- name: get_breaker
SELECT pending_count, COALESCE(failures_in_row, 0) AS failures_in_row, COALESCE(probes, 0) AS probes,
    COALESCE(probe_at, 0) AS probe_at, COALESCE(fresh_at, 0) AS fresh_at,
    COALESCE(retry_after_ends, 0) AS retry_after_ends
FROM subscriptions LEFT JOIN breakers ON subscription_id = id WHERE id = :id

-- name: select_breakers
SELECT subscription_id, pending_count, failures_in_row, probes, probe_at, fresh_at, retry_after_ends
FROM breakers JOIN subscriptions ON id = subscription_id

-- name: save_breaker
INSERT INTO breakers (subscription_id, failures_in_row, probes, probe_at, fresh_at, retry_after_ends)
SELECT id, :failures_in_row, :probes, :probe_at, :fresh_at, :retry_after_ends FROM subscriptions
WHERE id = :id AND ended_at IS NULL
ON CONFLICT (subscription_id) DO UPDATE
SET failures_in_row = excluded.failures_in_row, probes = excluded.probes, probe_at = excluded.probe_at,
    fresh_at = excluded.fresh_at, retry_after_ends = excluded.retry_after_ends

-- name: delete_idle_breaker
DELETE FROM breakers
WHERE subscription_id = :id AND failures_in_row = 0 AND retry_after_ends <= :now AND outage_since IS NULL

-- name: delete_breaker
DELETE FROM breakers WHERE subscription_id = :id

-- name: take_breaker_turn
UPDATE breakers SET probes = :probes, probe_at = :probe_at, fresh_at = :fresh_at
WHERE subscription_id IN (
    SELECT subscription_id FROM breakers
    WHERE subscription_id = :id AND failures_in_row = :failures_in_row
        AND probe_at = :old_probe_at AND fresh_at = :old_fresh_at
    FOR UPDATE SKIP LOCKED  -- if postgres
)

-- name: probe_all_now
UPDATE breakers SET probes = 0, probe_at = 0, fresh_at = 0, retry_after_ends = 0

-- name: soonest_probe
SELECT MIN(probe_at) FROM breakers JOIN subscriptions ON id = subscription_id
WHERE pending_count > 0 AND probe_at > :now AND probe_at > retry_after_ends

-- name: begin_outage
INSERT INTO breakers (subscription_id, outage_since) SELECT id, :now FROM subscriptions
WHERE id = :id AND ended_at IS NULL
ON CONFLICT (subscription_id) DO UPDATE SET outage_since = excluded.outage_since WHERE breakers.outage_since IS NULL

-- name: get_outage
-- If two workers succeed at once, the second waits for this row lock, and then finds the outage ended.
SELECT outage_since, outage_reported FROM breakers WHERE subscription_id = :id AND outage_since IS NOT NULL
FOR UPDATE  -- if postgres

-- name: end_outage
UPDATE breakers SET outage_since = NULL, outage_reported = 0 WHERE subscription_id = :id

-- name: unreported_outages
SELECT subscription_id AS id FROM breakers WHERE outage_since <= :began_by AND outage_reported = 0

-- name: report_outage
UPDATE breakers SET outage_reported = 1 WHERE subscription_id = :id AND outage_since <= :began_by AND outage_reported = 0
RETURNING outage_since
