"""Participation inference: did this owner take part?"""
