"""Races jobkeep against other PostgreSQL job queues. Run it with scripts/bench."""
