"""The judge holds the truth: it sets each attack's challenge, runs controls and gives verdicts."""
