"""How messages reach the clients: in this process, on Ray, or through Flower's runtime."""
