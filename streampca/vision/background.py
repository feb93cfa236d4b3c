"""Split a fixed camera's frames into their background and whatever moves."""

import numpy as np
from numpy.typing import ArrayLike

from streampca.streams.pictures import with_channels
from streampca.tracking.robust import RobustTracker
from streampca.vision.masks import foreground

_SHAPE = "frame_shape"  # in the tracker's metadata


class BackgroundSubtractor:
    """A `RobustTracker` that knows its rows are frames, and so can use each pixel's neighbours.

    A frame is an array of shape (height, width) or (height, width, 3), on any scale. The first one
    sets the size, and decides between grey and colour. NaN is a missing pixel.

    Args:
        model: A new tracker with options of your own, or a saved one to go on from.

    Attributes:
        model: The tracker. It holds all that is learned, so `model.save` keeps the whole state.

    Examples:
        >>> import numpy as np
        >>> from streampca.vision import BackgroundSubtractor
        >>> frames = np.random.default_rng(0).normal(100, 2, (80, 30, 40))
        >>> frames[-1, 10:20, 10:20] = 200
        >>> camera = BackgroundSubtractor()
        >>> masks = [camera.apply(frame) for frame in frames]
        >>> int(masks[-1].sum())
        100
    """

    def __init__(self, model: RobustTracker | None = None) -> None:
        if not isinstance(model, RobustTracker | None):
            raise TypeError(f"a RobustTracker is needed, not a {type(model).__name__}")
        # float32 holds any pixel, and is several times as fast on 8-bit frames.
        self.model = RobustTracker(dtype="float32") if model is None else model

    def apply(self, frame: ArrayLike) -> np.ndarray:
        """Learn a frame, and return its mask."""
        pixels = self.conformed(frame)
        self.model.learn_one(pixels.ravel())
        self.model.metadata[_SHAPE] = list(pixels.shape[:2])
        return self.mask(pixels)

    def mask(self, frame: ArrayLike) -> np.ndarray:
        """True for each pixel of the foreground, in shape (height, width). Nothing is learned."""
        pixels = self.conformed(frame)
        row, state, scores, widenings = self.model.fit_row(pixels.ravel())
        return foreground(row.reshape(pixels.shape), state, scores[0], widenings[0])

    def background(self, frame: ArrayLike) -> np.ndarray:
        """The scene without its foreground, in this frame's light. Nothing is learned."""
        pixels = self.conformed(frame)
        shape = np.shape(frame) if pixels.size == np.size(frame) else pixels.shape
        # The copy lets go of the outlier part, which shares its memory.
        return self.model.decompose_one(pixels.ravel())[0].reshape(shape).copy()

    def conformed(self, frame: ArrayLike) -> np.ndarray:
        """The frame in the channels that the model learned, which are its last axis."""
        pixels = np.asanyarray(frame)
        if pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,)) or not pixels.size:
            raise ValueError(f"a frame has shape (height, width[, 3]), not {pixels.shape}")
        pixels = np.atleast_3d(pixels)
        height, width, channels = pixels.shape
        if n_features := getattr(self.model, "n_features_in_", 0):
            channels, extra = divmod(n_features, height * width)
            learned = self.model.metadata.get(_SHAPE, [height, width])
            if extra or channels not in (1, 3) or learned != [height, width]:
                raise ValueError(f"the model was not learned on frames of {width}x{height}")
        return with_channels(pixels, channels)
