"""Class inference: what does a class look like?"""
