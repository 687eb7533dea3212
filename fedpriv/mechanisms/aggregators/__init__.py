"""How a round's uploads become what the server releases."""
