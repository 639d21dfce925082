"""One exception per exit code. Each says what happened and what to do next."""


class PolystateError(Exception):
    """Something failed. Exit code 1."""

    code = "error"
    exit_code = 1
    status = 500

    def __init__(self, message: str, remedy: str = "") -> None:
        super().__init__(message, remedy)
        self.message = message
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.message}\n{self.remedy}".rstrip()


class Refused(PolystateError):
    """Ownership or the token's role forbids it. Exit code 3."""

    code = "refused"
    exit_code = 3
    status = 403


class Locked(PolystateError):
    """Another run still holds the lock. Exit code 4."""

    code = "locked"
    exit_code = 4
    status = 423


class StalePlan(PolystateError):
    """What a saved plan was made from has changed. Exit code 5."""

    code = "stale-plan"
    exit_code = 5
    status = 412


class Invalid(PolystateError):
    """The input is malformed."""

    code = "invalid"
    status = 400


class Unauthenticated(PolystateError):
    """The token is missing, unknown, expired or revoked."""

    code = "unauthenticated"
    status = 401


class NotFound(PolystateError):
    """There is no such state, project, run or record."""

    code = "not-found"
    status = 404


class WrongMoment(PolystateError):
    """The request is well formed, but does not fit how things stand now."""

    code = "wrong-moment"
    status = 409


class TooLarge(PolystateError):
    """The input is past a size or nesting limit."""

    code = "too-large"
    status = 413


class TooMany(PolystateError):
    """A limit on counts or rates was reached."""

    code = "too-many"
    status = 429


class Unavailable(PolystateError):
    """The coordinator, or something that it needs, is not answering. Trying again may help."""

    code = "unavailable"
    status = 503


class BrokenState(PolystateError):
    """The shared file is missing, unreadable or of another lineage."""

    code = "broken-state"
    status = 409


BY_CODE = {kind.code: kind for kind in PolystateError.__subclasses__()}
