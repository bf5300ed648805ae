-- name: bulk_columns
-- Tables come in the order in which they were made, so a table follows any that it refers to.
SELECT tables.name AS table_name, columns.name AS column_name  -- if sqlite
FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns  -- if sqlite
WHERE tables.type = 'table' AND tables.name NOT GLOB 'sqlite_*' AND NOT EXISTS (  -- if sqlite
    SELECT 1 FROM sqlite_master AS virtual_tables  -- if sqlite
    WHERE virtual_tables.sql LIKE 'CREATE VIRTUAL TABLE%' AND tables.name GLOB virtual_tables.name || '_*'  -- if sqlite
        AND substr(tables.name, length(virtual_tables.name) + 2) IN ('data', 'idx', 'content', 'docsize', 'config')  -- if sqlite
)  -- if sqlite
ORDER BY tables.rowid, columns.cid  -- if sqlite
SELECT relname AS table_name, attname AS column_name  -- if postgres
FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid  -- if postgres
WHERE relnamespace = to_regnamespace('mcp_hooks') AND relkind = 'r'  -- if postgres
    AND attnum > 0 AND NOT attisdropped AND attgenerated = ''  -- if postgres
ORDER BY pg_class.oid, attnum  -- if postgres

-- name: bulk_sequences
-- A sequence that belongs to no column has no table_name. SQLite's sequence for a table is that of its primary key.
SELECT tables.name AS table_name, columns.name AS column_name, tables.name AS name,  -- if sqlite
    (SELECT seq FROM sqlite_sequence WHERE name = tables.name) AS last_value  -- if sqlite
FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns  -- if sqlite
WHERE tables.type = 'table' AND tables.sql LIKE '%AUTOINCREMENT%' AND columns.pk  -- if sqlite
SELECT owner.relname AS table_name, attname AS column_name, sequencename AS name, last_value  -- if postgres
FROM pg_sequences  -- if postgres
    LEFT JOIN pg_depend ON classid = 'pg_class'::regclass AND deptype IN ('a', 'i')  -- if postgres
        AND objid = to_regclass(quote_ident(schemaname) || '.' || quote_ident(sequencename))  -- if postgres
    LEFT JOIN pg_class AS owner ON owner.oid = refobjid  -- if postgres
    LEFT JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid  -- if postgres
WHERE schemaname = 'mcp_hooks'  -- if postgres

-- name: bulk_forget_sequence
DELETE FROM sqlite_sequence WHERE name = :name  -- if sqlite

-- name: bulk_set_sequence
INSERT INTO sqlite_sequence (name, seq) VALUES (:name, :last_value)  -- if sqlite
SELECT setval(to_regclass(quote_ident(:name)), :last_value)  -- if postgres

-- name: bulk_search_tables
SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE VIRTUAL TABLE % USING fts5%'  -- if sqlite

-- name: bulk_other_clients
SELECT count(*) FROM pg_stat_activity  -- if postgres
WHERE datname = current_database() AND application_name IN :names  -- if postgres

-- name: bulk_tables_of_other_roles
SELECT tablename FROM pg_tables WHERE schemaname = 'mcp_hooks' AND NOT pg_has_role(tableowner, 'USAGE')  -- if postgres

-- name: bulk_table_sizes
SELECT relname AS name, pg_total_relation_size(oid) AS size FROM pg_class  -- if postgres
WHERE relnamespace = to_regnamespace('mcp_hooks') AND relkind = 'r'  -- if postgres

-- name: bulk_identity
SELECT log_id, key_check, head FROM state

-- name: bulk_count_agents_subscriptions
SELECT count(*) FROM subscriptions WHERE kind <> 'config'

-- name: bulk_count_events
SELECT count(*) FROM events WHERE seq > :after
    AND seq <= :upto  -- if upto
    AND type = :type  -- if type
