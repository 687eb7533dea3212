"""The reports that compare the runs of a sweep."""
