"""The exceptions that users see. They live here because `log` imports nothing else of ours."""


class LabError(Exception):
    """A problem the user can fix. The message says what was found and what to do."""
