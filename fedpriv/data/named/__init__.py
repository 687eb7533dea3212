"""The named data sets: where they are published, and how they are fetched and read."""
