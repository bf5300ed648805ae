-- Each subscription's circuit breaker. `store/breakers.py` explains the columns.
ALTER TABLE subscriptions ADD COLUMN failures_in_row BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN probes BIGINT NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN probe_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN fresh_at DOUBLE PRECISION NOT NULL DEFAULT 0;
ALTER TABLE subscriptions ADD COLUMN retry_after_ends DOUBLE PRECISION NOT NULL DEFAULT 0;

ALTER TABLE subscriptions ADD COLUMN outage_since DOUBLE PRECISION;            -- the first failure since the last success
ALTER TABLE subscriptions ADD COLUMN outage_reported INTEGER NOT NULL DEFAULT 0;  -- whether subscription_failing was emitted

-- Finds the deliveries whose schedule has run out, without reading a backlog that was never tried.
CREATE INDEX deliveries_retried ON deliveries (subscription_id, step, due_at) WHERE status = 'pending' AND step > 0;
