"""The error that users can act on."""


class SessionRankError(Exception):
    """Bad input or a refused request. The message is one line that names the cause and, if it can, the fix."""
