-- The OAuth logins to upstream servers. Each server has a few named parts, such as its tokens.
CREATE TABLE logins (
    server TEXT NOT NULL,                 -- hash of the server's URL
    part TEXT NOT NULL,
    sealed TEXT NOT NULL,                 -- encrypted, and different after every write
    expires_at DOUBLE PRECISION,          -- NULL for a part that stays until a logout
    PRIMARY KEY (server, part)
);
