"""How useful a model is: its main metric with an interval, overall and on parts of the test set."""
