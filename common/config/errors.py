"""The two kinds of failure that a user is told about without a traceback."""


class InputError(ValueError):
    """Bad configuration or data. Each argument names one cause and its remedy."""

    def __str__(self) -> str:
        return "\n".join(map(str, self.args))


class RunError(RuntimeError):
    """A failure that a change of the input alone would not mend."""


def printable(text: str, limit: int = 300) -> str:
    """Make a peer's text safe for one line of a log or a terminal."""
    return "".join(char if char.isprintable() else " " for char in text[:limit])
