"""The signed logs in SQLite: entries, seals, verdicts, erasure and commits."""
