-- name: has_schema
SELECT 1 FROM sqlite_master WHERE name = 'state'  -- if sqlite
SELECT 1 FROM pg_tables WHERE schemaname = 'mcp_hooks' AND tablename = 'state'  -- if postgres

-- name: schema_exists
SELECT 1 FROM pg_namespace WHERE nspname = 'mcp_hooks'  -- if postgres

-- name: get_fsync
SELECT current_setting('fsync')  -- if postgres

-- name: get_server_version
SELECT current_setting('server_version_num')::integer / 10000  -- if postgres

-- name: get_encoding
SELECT current_setting('server_encoding')  -- if postgres

-- name: get_version
SELECT version FROM state

-- name: set_version
UPDATE state SET version = :version

-- name: get_state
SELECT * FROM state

-- name: get_revision
SELECT revision FROM state

-- name: set_key_check
UPDATE state SET key_check = :key_check

-- name: get_database_bytes
SELECT page_count * page_size FROM pragma_page_count, pragma_page_size  -- if sqlite
SELECT CAST(SUM(pg_total_relation_size(oid)) AS BIGINT) FROM pg_class  -- if postgres
WHERE relnamespace = CAST('mcp_hooks' AS regnamespace) AND relkind = 'r'  -- if postgres
