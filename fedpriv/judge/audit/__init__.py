"""Audits: a lower bound on ε from planted canaries."""
