"""The results and reports of `fedpriv audit`."""
