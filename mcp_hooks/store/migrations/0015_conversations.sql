CREATE TABLE conversations (
    caller TEXT NOT NULL,
    id TEXT NOT NULL,  -- if sqlite
    id TEXT COLLATE "C" NOT NULL,  -- if postgres
    project TEXT,                         -- where it began
    client TEXT,
    seen_at DOUBLE PRECISION NOT NULL,
    process TEXT,                         -- the process with which it ends, as `_util/liveness.py` names it
    -- These three are derived from the log, like the table `calls`.
    session_id TEXT,                      -- on stdio it ends with our own process, which `processes` has under this id
    calls BIGINT NOT NULL DEFAULT 0,
    last_call_seq BIGINT,
    -- The rest is what a coding agent's hooks have reported.
    state TEXT,                           -- working, waiting, idle or ended
    since DOUBLE PRECISION,
    turn TEXT NOT NULL DEFAULT '{}',      -- JSON: see `conversations.Turn`
    PRIMARY KEY (id, caller)
);
CREATE INDEX conversations_by_time ON conversations (seen_at);
CREATE INDEX conversations_by_state ON conversations (state);

-- `0015_conversations.py` adds their projects and clients.
INSERT INTO conversations (caller, id, seen_at, calls, last_call_seq)
SELECT caller, conversation_id, MAX(started_at), COUNT(*), MAX(seq) FROM calls GROUP BY caller, conversation_id;

CREATE TABLE turn_events (                -- derived from the log: where a conversation's turns begin, ask and end
    seq BIGINT PRIMARY KEY,
    caller TEXT NOT NULL,
    conversation_id TEXT NOT NULL
);
CREATE INDEX turn_events_by_conversation ON turn_events (conversation_id, seq);

CREATE TABLE processes (                  -- our own processes that take calls
    session_id TEXT PRIMARY KEY,
    process TEXT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL
);

CREATE TABLE shown_questions (            -- the questions on a phone, until they are cleared from it
    delivery_id BIGINT PRIMARY KEY,
    subscription_id TEXT NOT NULL,
    shown_at DOUBLE PRECISION NOT NULL,
    approve_hash TEXT,                    -- SHA-256 of each button's code. NULL without buttons, or after a press
    deny_hash TEXT
);

-- When a request stopped being pending, or will at the latest.
ALTER TABLE approvals ADD COLUMN settled_at DOUBLE PRECISION NOT NULL DEFAULT 0;
UPDATE approvals SET settled_at = CASE
    WHEN grant_id <> id THEN COALESCE(used_at, requested_at)
    WHEN decided_by IS NOT NULL THEN expires_at - ttl_seconds
    WHEN status = 'pending' THEN expires_at
    ELSE requested_at
END;
CREATE INDEX approvals_by_settling ON approvals (settled_at, id);

-- When its settings were last changed. What it was sent before that may have had another form.
ALTER TABLE subscriptions ADD COLUMN changed_at DOUBLE PRECISION;
