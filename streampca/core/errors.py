"""streampca's own errors, each also a `ValueError`, and the one for a missing library."""

from collections.abc import Iterator
from contextlib import contextmanager


class NotFittedError(ValueError, AttributeError):
    """A model was read before it had learned a row."""


class TooLargeError(ValueError, MemoryError):
    """The work would need more memory than the limit allows. Nothing was allocated."""


class ModelFileError(ValueError):
    """A file is not a saved model, is damaged, or comes from a newer release."""


@contextmanager
def needs(library: str, purpose: str) -> Iterator[None]:
    """Wraps the import of an optional library, so that a failure says how to install it.

    Args:
        library: Its name for pip. Never name one of streampca's extras: pip would look for
            streampca in a package index, where it is not published.
        purpose: What the user was doing, such as "reading a video file".
    """
    try:
        yield
    except ImportError as error:
        argument = f'"{library}"' if "[" in library else library  # shells expand brackets
        message = f"{purpose} needs {library} ({error}): pip install {argument}"
        raise ImportError(message, name=error.name) from error
