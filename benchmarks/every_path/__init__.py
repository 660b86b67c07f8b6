"""The rows of `scripts/bench paths`, and the database and workers that they run against."""
