"""The scenario's sections, a module for each subject. `schema` puts them together."""
