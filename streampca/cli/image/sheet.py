"""The pictures that explain a result: the components, and an image as they are added."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from streampca.streams.image_mosaic import mosaic
from streampca.streams.pictures import Picture

_PANEL = 512  # the longest side of a panel, in pixels
_SMALLEST_PANEL = 256  # leaves room for a caption
_MARGIN = 12
_CAPTION = 36


def draw_components(components: np.ndarray, shape: Sequence[int]) -> Image.Image:
    """The components in reading order, enlarged to about the size of a panel."""
    zoom = max(_PANEL // (math.ceil(math.sqrt(len(components))) * shape[0]), 1)
    return Image.fromarray(np.rint(255 * mosaic(components, shape, zoom=zoom)).astype(np.uint8))


def draw_panel(picture: Picture, original: Picture) -> Image.Image:
    """A picture at the size of a panel. A large one gets its centre beneath it, pixel for pixel."""
    pixels = picture.pixels
    if pixels.dtype != np.uint8:  # sensors often fill a small part of the 16 bits
        shades = np.arange(65536) * (255 / max(int(original.pixels.max()), 1))
        pixels = np.rint(shades.clip(max=255)).astype(np.uint8)[pixels]
    whole = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if picture.alpha is not None:
        opacity = picture.alpha // (picture.peak // 255)
        whole.paste("white", mask=Image.fromarray(255 - opacity.astype(np.uint8)))
    longest = max(whole.size)
    if longest <= _PANEL:
        zoom = max(_SMALLEST_PANEL // longest, 1)
        return whole.resize((whole.width * zoom, whole.height * zoom), Image.Resampling.NEAREST)

    width, height = min(whole.width, _PANEL), min(whole.height, _PANEL // 2)
    left, top = (whole.width - width) // 2, (whole.height - height) // 2
    centre = whole.crop((left, top, left + width, top + height))
    whole.thumbnail((_PANEL, _PANEL))
    if longest <= 2 * _PANEL:
        return whole
    panel = Image.new(whole.mode, (max(whole.width, width), whole.height + 2 + height), "white")
    panel.paste(whole)
    panel.paste(centre, (0, whole.height + 2))
    return panel


def draw_sheet(panels: Sequence[tuple[str, Image.Image]], components: Image.Image) -> Image.Image:
    """Captioned panels in two rows, ending with the components."""
    width, height = (max(length, _SMALLEST_PANEL) for length in panels[0][1].size)
    components = components.copy()
    components.thumbnail((width, height))
    cells = [*panels, ("the components", components)]
    columns = math.ceil(len(cells) / 2)
    across, down = width + _MARGIN, height + _CAPTION
    sheet = Image.new("RGB", (columns * across + _MARGIN, 2 * down + _MARGIN), "white")
    pen = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(min(width // 15, 24))
    for i, (caption, panel) in enumerate(cells):
        left, top = _MARGIN + i % columns * across, i // columns * down
        pen.text((left, top + 7), caption, "black", font)
        sheet.paste(panel, (left, top + _CAPTION))
    return sheet
