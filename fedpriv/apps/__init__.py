"""Audit a user's own Flower app: run it unchanged, watch it, replay it and attack its traffic."""
