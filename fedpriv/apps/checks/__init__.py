"""Test the app's mechanisms by replaying its turns on neighbouring data."""
