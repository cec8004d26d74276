"""What can go wrong, by kind. A failure with one of this host's own files is an OSError."""
from ._output import ExecResult


class TineError(Exception):
    """The base of all of these. Its text is one line, which says what failed and why."""


class InvalidArgumentError(TineError, ValueError):
    """The request is wrong, whatever the state: a bad name, an impossible size."""


class NotFoundError(TineError):
    """No such VM, snapshot, image, process or file."""


class AlreadyExistsError(TineError):
    """The name or address is in use."""


class FailedPreconditionError(TineError):
    """Something must change first: a VM's state, a program missing on the host."""


class PermissionDeniedError(TineError):
    """The host, the guest or the token did not permit it."""


class UnauthenticatedError(TineError):
    """A remote engine needs a token, and has not been given a good one."""


class ResourceExhaustedError(TineError):
    """Out of space or memory, or past a limit."""


class DataLossError(TineError):
    """Stored data or a bundle is damaged."""


class UnimplementedError(TineError):
    """The engine, or the agent in this VM, does not know the request."""


class UnavailableError(TineError):
    """The engine cannot be reached, or it or the VM went away during the call."""


class DeadlineExceededError(TineError):
    """The time to wait has passed."""


class CancelledError(TineError):
    """The call was ended early, as by closing its client."""


class ProtocolError(TineError):
    """A guest or the engine sent what it must not, such as a path that leaves its folder."""


class CommandError(TineError):
    """A command failed. `result` has its status and output."""

    def __init__(self, message: str, result: ExecResult) -> None:
        super().__init__(message, result)
        self.result = result

    def __str__(self) -> str:
        return str(self.args[0])


class CommandTimeoutError(CommandError):
    """A command was killed because its timeout passed."""


class AttributesNotKeptWarning(UserWarning):
    """A copy is complete but for extended attributes that its destination would not take."""
