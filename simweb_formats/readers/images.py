"""Images, through Pillow, as their pixels. Palettes, compression and metadata make no difference."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from PIL import Image, ImageOps, ImageSequence

from simweb_formats.arrays import Array, Index
from simweb_formats.errors import Unsupported

# Not all that Pillow knows: for PostScript it would run another program.
_FORMATS = ("PNG", "JPEG", "GIF", "TIFF", "WEBP", "BMP", "PPM")
_COLOURS = ("red", "green", "blue", "opacity")


@contextmanager
def read(path: str) -> Iterator[list[Array]]:
    with Image.open(path, formats=_FORMATS) as image:
        image.verify()
    with Image.open(path, formats=_FORMATS) as image:
        is_deep = any(";16" in str(tile[3]) for tile in image.tile) and not image.mode.startswith("I")
        arrays = []
        for number, frame in enumerate(ImageSequence.Iterator(image), 1):
            name = "pixels" if number == 1 else f"pixels/frame {number}"
            arrays.append(Array.of(name, _pixels(frame), locate=_place))
    if is_deep:
        raise Unsupported("it has 16 bits for each colour, of which Pillow reads only 8")
    yield arrays


def _pixels(frame: Image.Image) -> np.ndarray:
    upright = ImageOps.exif_transpose(frame)
    if upright.mode.startswith(("I", "F")):  # measurements, which 8 bits would round
        return np.asarray(upright)
    return np.asarray(upright.convert("RGBA"))


def _place(index: Index) -> str:
    place = f"x {index[1]}, y {index[0]}"
    return f"{place}, {_COLOURS[index[2]]}" if len(index) > 2 else place
