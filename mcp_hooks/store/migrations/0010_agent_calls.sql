CREATE TABLE agent_calls (                -- calls that an agent's hook reported, so that any process can go on with them
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,            -- keyed hash of the caller, the conversation, the tool and its arguments
    use_key TEXT,                         -- keyed hash of the caller, the conversation and the client's id for the call
    state TEXT NOT NULL,
    started_at DOUBLE PRECISION NOT NULL,
    changed_at DOUBLE PRECISION NOT NULL, -- while the call is being decided, the time by which it will be
    hooks TEXT NOT NULL,                  -- JSON: the hooks that have reported it
    admission TEXT NOT NULL,              -- JSON
    answer TEXT                           -- sealed, because a reason may quote the call
);
CREATE INDEX agent_calls_by_fingerprint ON agent_calls (fingerprint, started_at);
CREATE INDEX agent_calls_by_use_key ON agent_calls (use_key);
CREATE INDEX agent_calls_by_time ON agent_calls (started_at);

CREATE TABLE agent_claims (               -- what a hook leaves for the proxy, once for each name that the tool may have
    digest TEXT NOT NULL,                 -- keyed hash of the caller, that name and the arguments
    call_id TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    content TEXT NOT NULL,                -- sealed
    PRIMARY KEY (digest, call_id)
);
