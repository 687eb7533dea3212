"""Membership inference: did the victim train on this record?"""
