"""Use every available core."""
