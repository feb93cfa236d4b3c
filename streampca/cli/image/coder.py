"""A subspace model at work on the windows of pictures."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

import streampca
from streampca.core.arrays import Floats
from streampca.core.subspace import SubspaceModel
from streampca.streams.images import count_windows, image_from_windows, image_windows
from streampca.streams.pictures import Picture

# Exact PCA needs a square matrix over a window's values, or over the windows.
_LARGEST_EXACT = 32 * 32 * 3
_WHITE = 255  # models see pixels from 0 to 255, whatever the file's depth

Advance = Callable[[float], None]  # is told each share of a pass as it is done


@dataclass(frozen=True)
class Basis:
    """A window is about `mean + scores @ components * scale`."""

    components: Floats
    mean: Floats
    scale: Floats | float = 1.0

    def rebuilder(self, n_components: int) -> Callable[[Floats], Floats]:
        """The function that takes windows to their best fit by the leading components."""
        leading = self.components[:n_components]
        encoder, decoder = (leading / self.scale).T, leading * self.scale
        return lambda windows: (windows - self.mean) @ encoder @ decoder + self.mean


@dataclass(frozen=True)
class Coder:
    """A model with the shape of its windows.

    A colour model takes a grey picture as three equal channels, and a grey model takes a colour
    picture one channel at a time.
    """

    model: SubspaceModel
    n_components: int
    size: int
    channels: int
    stride: int

    @property
    def basis(self) -> Basis:
        components = self.model.components_[: self.n_components]
        return Basis(components, self.model.mean_, self.model.scale_)

    def learn(self, picture: Picture, advance: Advance) -> None:
        for windows in self._all_windows(picture, self.stride, advance):
            self.model.learn_many(windows)

    def exact_basis(self, picture: Picture, advance: Advance) -> Basis | None:
        """Batch PCA of this picture's own windows, or None where that is too large a job."""
        n_values = self.size**2 * self.channels
        n_windows = self._count(picture, self._covering_stride)
        batches = self._all_windows(picture, self._covering_stride, advance)
        if min(n_windows, n_values) > _LARGEST_EXACT or (
            n_windows < n_values and n_windows * n_values > 4 * _LARGEST_EXACT**2
        ):
            return None
        if n_windows < n_values:
            windows = np.vstack(list(batches))
            mean = windows.mean(axis=0)
            windows -= mean
            mixtures = np.linalg.eigh(windows @ windows.T)[1][:, ::-1][:, : self.n_components]
            return Basis(np.linalg.qr(windows.T @ mixtures)[0].T, mean)
        exact = streampca.PCA(self.n_components, method="exact")
        for windows in batches:
            exact.learn_many(windows)
        return Basis(exact.components_, exact.mean_)

    def rebuild(
        self, picture: Picture, basis: Basis, n_components: int, advance: Advance
    ) -> Picture:
        """The picture from the leading components, at its own depth and in its own channels."""
        rebuild, stride = basis.rebuilder(n_components), self._covering_stride
        total = self._count(picture, stride)
        layers = []
        for layer in self._layers(picture):
            windows = self._windows(layer, picture.peak, stride, total, advance)
            batches = (rebuild(batch) for batch in windows)
            if picture.pixels.shape[2] < self.channels:
                layer = picture.pixels
                batches = ((b[:, 0::3] + b[:, 1::3] + b[:, 2::3]) / 3 for b in batches)
            if picture.peak != _WHITE:
                batches = (batch * (picture.peak / _WHITE) for batch in batches)
            layers.append(
                image_from_windows(batches, layer.shape, self.size, stride, dtype=layer.dtype)
            )
        return replace(picture, pixels=np.dstack(layers) if len(layers) > 1 else layers[0])

    @property
    def _covering_stride(self) -> int:
        """Learning may skip pixels; rebuilding may not."""
        return min(self.stride, self.size)

    def _layers(self, picture: Picture) -> list[np.ndarray]:
        pixels = picture.pixels
        if self.channels == 1:
            return np.dsplit(pixels, pixels.shape[2])
        return [np.broadcast_to(pixels, (*pixels.shape[:2], self.channels))]

    def _count(self, picture: Picture, stride: int) -> int:
        return sum(count_windows(layer.shape, self.size, stride) for layer in self._layers(picture))

    def _all_windows(self, picture: Picture, stride: int, advance: Advance) -> Iterator[Floats]:
        total = self._count(picture, stride)
        for layer in self._layers(picture):
            yield from self._windows(layer, picture.peak, stride, total, advance)

    def _windows(
        self, layer: np.ndarray, peak: int, stride: int, total: int, advance: Advance
    ) -> Iterator[Floats]:
        for windows in image_windows(layer, self.size, stride):
            yield windows if peak == _WHITE else windows * (_WHITE / peak)
            advance(len(windows) / total)


def psnr(original: Picture, rebuilt: Picture) -> float:
    """The peak signal-to-noise ratio in dB, of the pixels as they are written to a file."""
    n_parts = min(original.pixels.size // 2**17 + 1, len(original.pixels))
    parts = (np.array_split(picture.pixels, n_parts) for picture in (original, rebuilt))
    errors = (np.subtract(a, b, dtype=np.float64) for a, b in zip(*parts, strict=True))
    mean_square = sum(float(np.vdot(error, error)) for error in errors) / original.pixels.size
    return 10 * math.log10(original.peak**2 / mean_square) if mean_square else math.inf
