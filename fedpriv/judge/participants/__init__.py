"""What the games about whole participants share."""
