"""What each observer saw of a run, and the views that attacks get of it."""
