"""From a scenario's `attacks` to games, and from the games' findings to one result each."""
