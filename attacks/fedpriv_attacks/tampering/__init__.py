"""What the attacks of a server that picks the weights have in common.

They all record in the first dense layer. A unit's weights change by a weighted sum of the inputs
that make it fire, and its bias by the sum of the weights in that sum.
"""
