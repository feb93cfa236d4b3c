"""The errors that are streampca's own. Each is also a `ValueError`."""


class NotFittedError(ValueError, AttributeError):
    """A model was read before it had learned a row."""


class TooLargeError(ValueError, MemoryError):
    """The work would need more memory than the limit allows. Nothing was allocated."""


class ModelFileError(ValueError):
    """A file is not a saved model, is damaged, or comes from a newer release."""
