"""Reconstruction: what are the victim's records?"""
