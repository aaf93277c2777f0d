"""Failures that an operator can act on. Their text names the cause and the remedy."""


class UserError(Exception):
    """Ends a command with one line on stderr and exit status 2."""


class SourceError(UserError):
    """A source cannot be read. The daemon reports it as blind and tries again."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause, self.remedy = cause, remedy
