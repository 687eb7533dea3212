"""Property inference: do a client's records have this property?"""
