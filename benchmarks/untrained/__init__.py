"""Random federations that learn nothing, and attacks that only an unfair game lets win."""
