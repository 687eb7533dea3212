"""Reidentification: whose uploads are these?"""
