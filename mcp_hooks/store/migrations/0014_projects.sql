-- `0014_projects.py` then works out the projects and owners of the rows that are already stored.

-- Running processes of format 13 never look at the format again, and drop their events if a table that they read has
-- a new column. A missing column makes them spill instead, so these two columns are renamed, and must never come back.
ALTER TABLE arrivals RENAME COLUMN revision TO matched_revision;  -- if postgres
ALTER TABLE subscriptions RENAME COLUMN created_at TO subscribed_at;
UPDATE state SET revision = 'format 14';
-- Such a process would renew its leases for ever, because it can no longer settle them.
UPDATE deliveries SET leased_by = NULL WHERE status = 'pending' AND leased_by IS NOT NULL;

ALTER TABLE arrivals ADD COLUMN project TEXT;  -- if postgres
ALTER TABLE events ADD COLUMN project TEXT;            -- NULL if the event is not kept to one project

ALTER TABLE subscriptions ADD COLUMN project TEXT;     -- where it was made
ALTER TABLE subscriptions ADD COLUMN every_project INTEGER NOT NULL DEFAULT 0;    -- 1 if it is older than projects
ALTER TABLE subscriptions ADD COLUMN awaits_operator INTEGER NOT NULL DEFAULT 0;  -- 1 until the operator allows it
ALTER TABLE subscriptions ADD COLUMN ended_at DOUBLE PRECISION;  -- an ended one stays as the record of its deliveries
UPDATE subscriptions SET every_project = 1 WHERE kind <> 'config';

ALTER TABLE memories ADD COLUMN owner TEXT;            -- NULL unless the memory is private
ALTER TABLE memories ADD COLUMN project TEXT;

CREATE TABLE pending_matches (            -- events that have yet to be matched with some subscriptions of one owner
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- if sqlite
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,  -- if postgres
    owner TEXT NOT NULL,
    event_seq BIGINT NOT NULL,
    subscription_ids TEXT NOT NULL        -- JSON
);
CREATE INDEX pending_matches_by_owner ON pending_matches (owner, event_seq);
CREATE INDEX pending_matches_by_event ON pending_matches (event_seq);
INSERT INTO pending_matches (owner, event_seq, subscription_ids)
SELECT substr(subscription_id, 11), event_seq, watermark FROM deliveries WHERE status = 'unmatched' ORDER BY id;
DELETE FROM deliveries WHERE status = 'unmatched';

ALTER TABLE approvals ADD COLUMN project TEXT;
ALTER TABLE approvals ADD COLUMN context TEXT NOT NULL DEFAULT '{}';  -- JSON: the call, and the rule that asked
ALTER TABLE approvals ADD COLUMN steps TEXT NOT NULL DEFAULT '[]';    -- JSON: all that happened
ALTER TABLE approvals ADD COLUMN revision BIGINT NOT NULL DEFAULT 0;  -- approval_clock at the row's last change
ALTER TABLE approvals ADD COLUMN waiter TEXT;                         -- the one wait that may use the decision
ALTER TABLE approvals ADD COLUMN waiting_until DOUBLE PRECISION;      -- when that wait ends at the latest
ALTER TABLE approvals ADD COLUMN used_digest TEXT;                    -- the digest, once the call was let through
ALTER TABLE approvals ADD COLUMN used_at DOUBLE PRECISION;
ALTER TABLE approvals ADD COLUMN ran_before_at DOUBLE PRECISION;      -- when the same call ran, just before this request
ALTER TABLE approvals ADD COLUMN grant_scope TEXT;                    -- see grants.scope. NULL if no grant may cover it
ALTER TABLE approvals ADD COLUMN grant_id TEXT;                       -- the grant that it led to, or that covered it
UPDATE approvals
SET context = details.context, steps = details.steps, revision = details.revision, waiter = details.waiter,
    waiting_until = details.waiting_until, used_digest = details.used_digest, used_at = details.used_at,
    ran_before_at = details.ran_before_at, grant_scope = details.grant_scope, grant_id = details.grant_id
FROM approval_details AS details WHERE details.id = approvals.id;
DROP TABLE approval_details;
CREATE INDEX approvals_by_revision ON approvals (revision);
CREATE INDEX approvals_used ON approvals (used_digest, used_at) WHERE used_digest IS NOT NULL;
