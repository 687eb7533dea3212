"""The ways of dealing a data set's training records to clients."""
