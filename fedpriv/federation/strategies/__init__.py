"""How the server's strategy is built, adapted and saved."""
