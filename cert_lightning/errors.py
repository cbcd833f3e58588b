"""The errors that a user can fix."""


class UsageError(ValueError):
    """A bad setting, file or input. The message is one line and names the cause."""


class FolderInUseError(UsageError):
    """Another process holds a run folder."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UsageError(message)


def first_line(error: BaseException) -> str:
    """An exception as one line of text; other libraries' errors keep their type's name."""
    text = str(error).strip().partition("\n")[0]
    return text if isinstance(error, UsageError) else f"{type(error).__name__}: {text}"
