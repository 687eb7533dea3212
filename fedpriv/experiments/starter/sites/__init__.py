"""Propose how to join tables that several sites exported, each in its own way."""
