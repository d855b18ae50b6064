"""Errors meant for a user: one line with the cause and the fix, and the exit code that goes with it."""


class RepriseError(Exception):
    exit_code = 1


class UsageError(RepriseError):
    """The command or a setting is wrong."""

    exit_code = 2


def first_cause(error: BaseException) -> BaseException:
    """Return the first error inside any groups, as nurseries raise them."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
