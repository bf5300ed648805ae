-- name: get_listings
SELECT digest, sealed FROM remembered_listings WHERE digest IN :digests AND saved_at > :oldest

-- name: save_listing
INSERT INTO remembered_listings (digest, sealed, saved_at) VALUES (:digest, :sealed, :now)
ON CONFLICT (digest) DO UPDATE SET sealed = excluded.sealed, saved_at = excluded.saved_at

-- name: delete_stale_listings
DELETE FROM remembered_listings WHERE saved_at <= :oldest
