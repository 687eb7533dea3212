"""Attribute inference: what does one column of a record hold?"""
