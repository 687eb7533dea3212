"""The reports on one run."""
