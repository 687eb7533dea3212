"""Run a scenario at many settings and seeds."""
