"""Images, videos, signals and tables as rows."""

from streampca.streams.images import count_windows, image_from_windows, image_windows
from streampca.streams.signals import (
    chunks_from_windows,
    delay_windows,
    rebuild_chunks,
    rebuild_signal,
    signal_from_windows,
)
from streampca.streams.video import Frame, Video, open_video

__all__ = [
    "Frame",
    "Video",
    "chunks_from_windows",
    "count_windows",
    "delay_windows",
    "image_from_windows",
    "image_windows",
    "open_video",
    "rebuild_chunks",
    "rebuild_signal",
    "signal_from_windows",
]
