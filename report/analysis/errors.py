"""The one error that the report raises."""


class ReportError(ValueError):
    """Something that the user can mend. The command shows it without a traceback."""
