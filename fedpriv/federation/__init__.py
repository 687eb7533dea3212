"""One federation: its description, its server, its clients, and the transport between them."""
