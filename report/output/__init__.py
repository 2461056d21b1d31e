"""The forms that a report takes: the page, the terminal, and the exports."""
