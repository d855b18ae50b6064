"""Which versions of Reprise began sessions under rules 1, the rules of a `session_created` that names none."""

_SERIES_WITH_RULES_1 = ("0.1.", "0.2.")


def could_begin_under(version: str, rules: int) -> bool:
    """Return whether a session that names this version of Reprise can have begun under these rules.

    In those series a child or a fork copied the version of its parent or origin, which was then one of them too.
    Later ones write their own version and their own rules.
    """
    if rules == 1:
        return version.startswith(_SERIES_WITH_RULES_1)
    return rules > 1
