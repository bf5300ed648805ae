"""Work on a whole database at once: exports, copies, backups and compaction. No server imports this package."""
