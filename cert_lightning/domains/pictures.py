"""Decoding an image file into the 8-bit pixels that a viewer shows."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from PIL.TiffImagePlugin import BITSPERSAMPLE, PHOTOMETRIC_INTERPRETATION, SAMPLEFORMAT

from cert_lightning.core.errors import UsageError, first_line, require

MAX_FILE_PIXELS = 80_000_000
NOT_DECODED = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only identifies these, or runs another program
SUFFIXES = {
    suffix: name
    for suffix, name in Image.registered_extensions().items()
    if name in Image.OPEN and name not in NOT_DECODED
}
FORMATS = [name for name in Image.ID if name in SUFFIXES.values()]
SIGNED, WHITE_IS_ZERO = 2, 0  # values of TIFF tags

Picture = Path | bytes | Image.Image


def open_image(picture: Picture, mode: str = "RGB", least_side: int | None = None) -> Image.Image:
    """Upright, with 8 bits a channel, and on white where it is transparent.

    With `least_side`, a JPEG file may be decoded at a fraction of its size, which is several times faster.
    """
    try:
        if isinstance(picture, Image.Image):
            return _as_shown(picture, mode)
        with Image.open(io.BytesIO(picture) if isinstance(picture, bytes) else picture, formats=FORMATS) as file:
            require(
                file.width * file.height <= MAX_FILE_PIXELS,
                f"{file.width}x{file.height} is past the limit of {MAX_FILE_PIXELS:,} pixels",
            )
            if least_side:
                file.draft(None, (least_side, least_side))
            return _as_shown(file, mode)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        name = f" {picture}" if isinstance(picture, Path) else ""
        raise UsageError(f"cannot read the image{name}: {first_line(error)}") from error


def _as_shown(file: Image.Image, mode: str) -> Image.Image:
    full_scale, image = _full_scale(file), ImageOps.exif_transpose(file)
    if full_scale:
        image = _with_8_bits(image, full_scale)
        if getattr(file, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == WHITE_IS_ZERO:
            image = ImageOps.invert(image)
    if image.has_transparency_data:
        image = _on_white(image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def _full_scale(file: Image.Image) -> int | None:
    """The value of white in an image of more than 8 bits, which Pillow would clip."""
    tags = getattr(file, "tag_v2", {})
    has_no_scale = SIGNED in tags.get(SAMPLEFORMAT, ()) or (file.mode == "I" and file.format != "PPM")
    require(not has_no_scale, "signed or 32-bit values have no agreed white: save it with 8 or 16 unsigned bits")
    if file.mode.startswith("I"):
        return int(2 ** tags.get(BITSPERSAMPLE, [16])[0] - 1)
    return 1 if file.mode == "F" else None


def _with_8_bits(image: Image.Image, full_scale: int) -> Image.Image:
    values = np.asarray(image)
    least, most = values.min(), values.max()
    span = f"its values span [{least:g}, {most:g}], where white is {full_scale}"
    require(least >= 0 and most <= full_scale, f"{span}: rescale them")
    require(most > full_scale / 16 or least == most, f"{span}, so it would be all but black: rescale them")
    return Image.fromarray(np.round(values * (255 / full_scale)).astype(np.uint8))


def _on_white(image: Image.Image) -> Image.Image:
    shown = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    is_lost = np.asarray(shown).min() == 255 and np.asarray(image)[..., 3].min() < 255
    require(not is_lost, "it is transparent, and blank on white: save it with a background")
    return shown
