"""The three ways a request fails, each with the exit status that the command line gives it."""


class NetwrightError(Exception):
    """A failure whose message names the cause and the remedy."""

    exit_code = 2


class InputError(NetwrightError, ValueError):
    """The request is malformed, or its formula is undefined on its box."""


class UnreachableError(NetwrightError):
    """The request is well formed but its target cannot be met; the message says what can be."""

    exit_code = 1


class UndecidedError(NetwrightError):
    """A claim could be neither proved nor refuted with the effort allowed."""

    exit_code = 3
