"""The clients' side of a round."""
