-- name: select_memories
SELECT id, namespace, title, content, tier, tags, priority, metadata, agent_id, created_at, updated_at, expires_at,
    owner, project
FROM memories
WHERE (expires_at IS NULL OR expires_at > :now)
    AND (owner IS NULL OR (owner = :owner AND COALESCE(project, :project) = :project))  -- if owner
    AND id = :id  -- if id
    AND place = :place  -- if place
    AND namespace = :namespace  -- if namespace
    AND tier = :tier  -- if tier
ORDER BY priority DESC, updated_at DESC LIMIT :limit

-- name: search_memories
SELECT id, namespace, memories.title, content, tier, tags, priority, metadata, agent_id, created_at, updated_at, expires_at,
    owner, project
FROM memory_words JOIN memories ON number = memory_words.rowid WHERE memory_words MATCH :words  -- if sqlite
FROM memories WHERE words @@ plainto_tsquery('simple', :words)  -- if postgres
    AND (expires_at IS NULL OR expires_at > :now)
    AND (owner IS NULL OR (owner = :owner AND COALESCE(project, :project) = :project))  -- if owner
    AND namespace = :namespace  -- if namespace
    AND tier = :tier  -- if tier
ORDER BY bm25(memory_words, 5.0, 1.0),  -- if sqlite
ORDER BY ts_rank(words, plainto_tsquery('simple', :words), 1) DESC,  -- if postgres
    priority DESC, updated_at DESC
LIMIT :limit

-- name: save_memory
INSERT INTO memories (
    id, place, namespace, title, content, tier, tags, priority, metadata, agent_id, created_at, updated_at, expires_at,
    owner, project
) VALUES (
    :id, :place, :namespace, :title, :content, :tier, :tags, :priority, :metadata, :agent_id, :created_at, :updated_at,
    :expires_at, :owner, :project
)
ON CONFLICT (id) DO UPDATE SET content = excluded.content, tier = excluded.tier, tags = excluded.tags,
    priority = excluded.priority, metadata = excluded.metadata, updated_at = excluded.updated_at,
    expires_at = excluded.expires_at

-- name: index_memory
INSERT OR REPLACE INTO memory_words (rowid, title, body)  -- if sqlite
SELECT number, :title, :body FROM memories  -- if sqlite
UPDATE memories SET words = setweight(to_tsvector('simple', :title), 'A') || to_tsvector('simple', :body)  -- if postgres
WHERE id = :id

-- name: unindex_memories
DELETE FROM memory_words WHERE rowid IN (SELECT number FROM memories WHERE id IN :ids)  -- if sqlite

-- name: delete_memories
DELETE FROM memories WHERE id IN :ids

-- name: delete_memory_links
DELETE FROM memory_links WHERE source_id IN :ids OR target_id IN :ids

-- name: expired_memories
SELECT id FROM memories WHERE expires_at <= :now

-- name: save_link
INSERT INTO memory_links (source_id, target_id, relation, created_at, valid_until)
VALUES (:source_id, :target_id, :relation, :now, :valid_until)
ON CONFLICT (source_id, target_id, relation) DO UPDATE SET valid_until = excluded.valid_until

-- name: links_of_memory
SELECT * FROM memory_links
WHERE (source_id = :id OR target_id = :id)
    AND NOT EXISTS (
        SELECT 1 FROM memories
        WHERE (id = source_id OR id = target_id) AND (expires_at <= :now OR owner <> :owner OR project <> :project)
    )
ORDER BY created_at, relation
