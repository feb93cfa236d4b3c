"""Images and tables as rows."""

from streampca.streams.images import count_windows, image_from_windows, image_windows

__all__ = ["count_windows", "image_from_windows", "image_windows"]
