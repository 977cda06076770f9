"""The ways to reach Postgres."""
