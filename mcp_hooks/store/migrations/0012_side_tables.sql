-- Processes of the first release may still be running. They read whole rows of `subscriptions`, `approvals` and other
-- tables, and fail on a column that they do not know. So what later versions add is kept in tables beside those.

CREATE TABLE breakers (                   -- only receivers that are failing have a row. See `store/breakers.py`
    subscription_id TEXT PRIMARY KEY,
    failures_in_row BIGINT NOT NULL DEFAULT 0,
    probes BIGINT NOT NULL DEFAULT 0,
    probe_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    fresh_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    retry_after_ends DOUBLE PRECISION NOT NULL DEFAULT 0,
    outage_since DOUBLE PRECISION,                -- the first failure since the last success
    outage_reported INTEGER NOT NULL DEFAULT 0    -- whether subscription_failing was emitted
);
INSERT INTO breakers
SELECT id, failures_in_row, probes, probe_at, fresh_at, retry_after_ends, outage_since, outage_reported
FROM subscriptions WHERE failures_in_row > 0 OR retry_after_ends > 0 OR outage_since IS NOT NULL;
ALTER TABLE subscriptions DROP COLUMN failures_in_row;
ALTER TABLE subscriptions DROP COLUMN probes;
ALTER TABLE subscriptions DROP COLUMN probe_at;
ALTER TABLE subscriptions DROP COLUMN fresh_at;
ALTER TABLE subscriptions DROP COLUMN retry_after_ends;
ALTER TABLE subscriptions DROP COLUMN outage_since;
ALTER TABLE subscriptions DROP COLUMN outage_reported;

CREATE TABLE approval_details (           -- a request that the first release made has no row here
    id TEXT PRIMARY KEY,
    context TEXT NOT NULL,                -- JSON: the call, its conversation, and the rule that asked
    steps TEXT NOT NULL,                  -- JSON: all that happened
    revision BIGINT NOT NULL,             -- approval_clock at the request's last change
    waiter TEXT,                          -- the one wait that may use the decision
    waiting_until DOUBLE PRECISION,       -- when that wait ends at the latest
    used_digest TEXT,                     -- the digest, once the call was let through
    used_at DOUBLE PRECISION,
    ran_before_at DOUBLE PRECISION,       -- when the same call ran, just before this request
    grant_scope TEXT,                     -- see grants.scope. NULL if no grant may cover it
    grant_id TEXT                         -- the grant that it led to, or that covered it
);
INSERT INTO approval_details
SELECT id, context, steps, revision, waiter, waiting_until, used_digest, used_at, ran_before_at, grant_scope, grant_id
FROM approvals;
DROP INDEX approvals_by_revision;
DROP INDEX approvals_used;
CREATE INDEX approvals_by_revision ON approval_details (revision);
CREATE INDEX approvals_used ON approval_details (used_digest, used_at) WHERE used_digest IS NOT NULL;
ALTER TABLE approvals DROP COLUMN context;
ALTER TABLE approvals DROP COLUMN steps;
ALTER TABLE approvals DROP COLUMN revision;
ALTER TABLE approvals DROP COLUMN waiter;
ALTER TABLE approvals DROP COLUMN waiting_until;
ALTER TABLE approvals DROP COLUMN used_digest;
ALTER TABLE approvals DROP COLUMN used_at;
ALTER TABLE approvals DROP COLUMN ran_before_at;
ALTER TABLE approvals DROP COLUMN grant_scope;
ALTER TABLE approvals DROP COLUMN grant_id;
