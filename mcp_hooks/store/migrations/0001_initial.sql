-- Times are Unix seconds. A released migration is never edited: add a file with the next number.

CREATE SCHEMA IF NOT EXISTS mcp_hooks;  -- if postgres

CREATE TABLE state (                      -- exactly one row
    version INTEGER NOT NULL,             -- how many migrations have run
    log_id TEXT,                          -- tells this log's cursors from another database's
    head BIGINT NOT NULL,                 -- the newest event's seq
    pruned BIGINT NOT NULL,               -- events up to this seq may be gone
    pruned_before DOUBLE PRECISION NOT NULL DEFAULT 0,  -- and were all older than this
    clock DOUBLE PRECISION NOT NULL,      -- the newest logged_at
    revision TEXT NOT NULL,               -- changes whenever a subscription does
    key_check TEXT                        -- tells a wrong secret key from the right one
);
INSERT INTO state (version, head, pruned, clock, revision) VALUES (0, 0, 0, 0, '');
UPDATE state SET log_id = lower(hex(randomblob(4)));  -- if sqlite
UPDATE state SET log_id = substr(md5(random()::text), 1, 8);  -- if postgres

CREATE TABLE events (
    seq INTEGER PRIMARY KEY,  -- if sqlite
    seq BIGINT PRIMARY KEY,  -- if postgres
    id TEXT NOT NULL UNIQUE,
    type TEXT NOT NULL,
    time DOUBLE PRECISION NOT NULL,
    logged_at DOUBLE PRECISION NOT NULL,  -- never before time, and never decreasing along seq
    owner TEXT,                           -- NULL if every caller receives it
    tool TEXT,
    data TEXT NOT NULL
);
CREATE INDEX events_by_time ON events (logged_at, seq);
CREATE INDEX events_by_type ON events (type, seq);
CREATE INDEX events_by_tool ON events (tool, seq) WHERE tool IS NOT NULL;

CREATE TABLE subscriptions (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,                   -- config, tool or events
    owner TEXT NOT NULL,
    has_token INTEGER NOT NULL,           -- whether the owner is a token's name
    created_at DOUBLE PRECISION NOT NULL,
    options TEXT NOT NULL,                -- JSON: filters, format, and overrides
    target TEXT NOT NULL,                 -- the URL's scheme and host
    endpoint TEXT,                        -- encrypted URL and keys. NULL for the config's, which are never stored
    fingerprint TEXT,                     -- keyed hash by which a corrected endpoint is noticed
    paused TEXT,                          -- why, if it is
    expires_at DOUBLE PRECISION,          -- the end of an MCP Events subscription's TTL
    dispatch_count BIGINT NOT NULL DEFAULT 0,
    failure_count BIGINT NOT NULL DEFAULT 0,
    pending_count BIGINT NOT NULL DEFAULT 0,
    dlq_count BIGINT NOT NULL DEFAULT 0,
    overflow_count BIGINT NOT NULL DEFAULT 0,
    last_success_at DOUBLE PRECISION,
    failing_since DOUBLE PRECISION,
    last_error TEXT
);

CREATE TABLE deliveries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- if sqlite
    id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY,  -- if postgres
    subscription_id TEXT NOT NULL,
    event_seq BIGINT NOT NULL,
    correlation_id TEXT NOT NULL,
    status TEXT NOT NULL,                 -- pending, ack, dead (failed and in the DLQ) or failed
    waiting_since DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,     -- while it is leased, the end of the lease
    leased_by TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    step INTEGER NOT NULL DEFAULT 0,      -- how many waits of the schedule are used
    not_before DOUBLE PRECISION NOT NULL DEFAULT 0,  -- from Retry-After
    early_at DOUBLE PRECISION NOT NULL DEFAULT 0,    -- when it was last brought forward
    resume_at DOUBLE PRECISION,           -- the due_at to go back to if an early attempt fails
    watermark TEXT,                       -- the cursor in an MCP Events body, fixed before the first attempt
    last_error TEXT,
    first_failed_at DOUBLE PRECISION,
    last_failed_at DOUBLE PRECISION
);
CREATE INDEX deliveries_due ON deliveries (subscription_id, due_at, id) WHERE status = 'pending';
CREATE INDEX deliveries_by_status ON deliveries (subscription_id, status, event_seq);
CREATE INDEX deliveries_by_event ON deliveries (event_seq);
CREATE INDEX deliveries_dead ON deliveries (id) WHERE status = 'dead';

CREATE TABLE attempts (
    delivery_id BIGINT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    seconds DOUBLE PRECISION NOT NULL,
    http_status INTEGER,
    error TEXT
);
CREATE INDEX attempts_by_delivery ON attempts (delivery_id);

CREATE TABLE activity (                   -- attempts by the hour, so that charts need not count rows
    hour BIGINT PRIMARY KEY,
    acknowledged BIGINT NOT NULL,
    failed BIGINT NOT NULL
);

CREATE TABLE tickets (                    -- calls that are waiting for their client's input
    digest TEXT PRIMARY KEY,
    call_id TEXT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    digest TEXT UNIQUE,                   -- keyed hash of the call. NULL once a repeat would be a new request
    status TEXT NOT NULL,                 -- pending, approved, used, denied or expired
    owner TEXT NOT NULL,
    agent_id TEXT,
    tool TEXT NOT NULL,
    server TEXT,
    arguments TEXT NOT NULL,              -- JSON, redacted
    session TEXT NOT NULL,                -- JSON: session_id and cwd of the process that asked
    subscribers TEXT NOT NULL,            -- JSON: the config subscribers of the process that asked
    requested_at DOUBLE PRECISION NOT NULL,
    ttl_seconds DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    decided_by TEXT,
    reason TEXT
);
CREATE INDEX approvals_open ON approvals (expires_at) WHERE digest IS NOT NULL;
CREATE INDEX approvals_by_time ON approvals (requested_at);

CREATE TABLE memories (
    number INTEGER PRIMARY KEY,  -- if sqlite
    words TSVECTOR,  -- if postgres
    id TEXT NOT NULL UNIQUE,
    place TEXT NOT NULL UNIQUE,           -- hash of namespace and title, which together are too long to index
    namespace TEXT NOT NULL,
    title TEXT NOT NULL,
    content TEXT NOT NULL,
    tier TEXT NOT NULL,
    tags TEXT NOT NULL,                   -- JSON
    priority INTEGER NOT NULL,
    metadata TEXT NOT NULL,               -- JSON
    agent_id TEXT,
    created_at DOUBLE PRECISION NOT NULL,
    updated_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION
);
CREATE INDEX memories_by_rank ON memories (priority, updated_at);
CREATE INDEX memories_by_expiry ON memories (expires_at) WHERE expires_at IS NOT NULL;
CREATE VIRTUAL TABLE memory_words USING fts5 (title, body, tokenize = ascii);  -- if sqlite
CREATE INDEX memories_by_words ON memories USING gin (words);  -- if postgres

CREATE TABLE memory_links (
    source_id TEXT NOT NULL,
    target_id TEXT NOT NULL,
    relation TEXT NOT NULL,
    created_at DOUBLE PRECISION NOT NULL,
    valid_until DOUBLE PRECISION,
    PRIMARY KEY (source_id, target_id, relation)
);
CREATE INDEX memory_links_by_target ON memory_links (target_id);
