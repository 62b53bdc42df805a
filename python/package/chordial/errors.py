"""Exceptions, by what a caller can do about them."""


class Error(Exception):
    """Unless it is an `OutcomeUnknown`, the call was not applied and never will be."""

    request: str | None = None
    """The id under which peers log the request, if it got as far as having one."""


class Unavailable(Error):
    """The ring cannot do this now. The same call may work later."""


class OutcomeUnknown(Error):
    """The write may have taken effect, or may do so later.

    Only a conditional write is safe to repeat.
    """


class ConditionNotMet(Error):
    """The write's condition did not hold."""

    version: str | None = None
    """The version that the key has, or `None` if it has no value."""


class Denied(Error):
    """The ticket does not allow it, or has been revoked."""


class InvalidInput(Error, ValueError):
    """An argument, a ticket or a data folder is not the right one."""


class TooLarge(InvalidInput):
    """A key, a value, a transaction or a group is over its limit."""


_KINDS: dict[str, type[Error]] = {
    "condition_not_met": ConditionNotMet,
    "denied": Denied,
    "invalid_input": InvalidInput,
    "outcome_unknown": OutcomeUnknown,
    "too_large": TooLarge,
    "unavailable": Unavailable,
    "unsettled": Unavailable,
}


def _of_kind(kind: str, message: str, request: str | None, version: str | None) -> Error:
    error = _KINDS.get(kind, Error)(message)
    error.request = request
    if isinstance(error, ConditionNotMet):
        error.version = version
    return error
