"""The report's matplotlib figures."""
