"""Reconstruction of text: what did the victim write?"""
