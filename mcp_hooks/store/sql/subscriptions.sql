-- name: select_subscriptions
SELECT * FROM subscriptions
WHERE id = :id  -- if id
ORDER BY created_at, id

-- name: save_subscription
INSERT INTO subscriptions (id, kind, owner, has_token, created_at, options, target, endpoint, fingerprint, expires_at)
VALUES (:id, :kind, :owner, :has_token, :now, :options, :target, :endpoint, :fingerprint, :expires_at)
ON CONFLICT (id) DO UPDATE SET options = excluded.options, target = excluded.target, endpoint = excluded.endpoint,
    fingerprint = excluded.fingerprint, expires_at = excluded.expires_at

-- name: set_paused
UPDATE subscriptions SET paused = :reason WHERE id = :id

-- name: delete_subscription
DELETE FROM subscriptions WHERE id = :id

-- name: set_revision
UPDATE state SET revision = :revision

-- name: count_owned
SELECT COUNT(*) FROM subscriptions WHERE owner = :owner

-- name: adjust_counts
UPDATE subscriptions
SET pending_count = pending_count + :pending, dlq_count = dlq_count + :dead, overflow_count = overflow_count + :overflow
WHERE id = :id

-- name: record_health
UPDATE subscriptions
SET dispatch_count = dispatch_count + :attempts, failure_count = failure_count + :failures
    , pending_count = pending_count - :acknowledged
    , last_success_at = :succeeded_at  -- if succeeded_at
    , failing_since = NULL, last_error = NULL  -- if well
    , failing_since = COALESCE(failing_since, :now), last_error = :error  -- if error
WHERE id = :id

-- name: record_activity
INSERT INTO activity (hour, acknowledged, failed) VALUES (:hour, :acknowledged, :failed)
ON CONFLICT (hour) DO UPDATE
SET acknowledged = activity.acknowledged + excluded.acknowledged, failed = activity.failed + excluded.failed

-- name: select_activity
SELECT * FROM activity WHERE hour >= :hour ORDER BY hour

-- name: prune_activity
DELETE FROM activity WHERE hour < :hour

-- name: healthy_subscriptions
SELECT id FROM subscriptions
WHERE id IN :ids AND failing_since IS NULL AND NOT EXISTS (SELECT 1 FROM breakers WHERE subscription_id = id)

-- name: failing_since
SELECT failing_since FROM subscriptions WHERE id = :id
