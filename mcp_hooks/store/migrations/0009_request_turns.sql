CREATE TABLE request_turns (             -- the latest requests of each subscription that has a rate limit
    subscription_id TEXT PRIMARY KEY,
    taken_at DOUBLE PRECISION NOT NULL,
    requests INTEGER NOT NULL            -- how many started then
);
