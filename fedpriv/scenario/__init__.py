"""Scenario files: the schema, loading and overrides."""
