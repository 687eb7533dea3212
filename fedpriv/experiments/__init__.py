"""Simulate, sweep and calibrate: the only place that wires the other packages together."""
