"""Planted secrets (Carlini et al. 2019): does a language model give away what a client wrote?"""
