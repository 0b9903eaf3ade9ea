"""ImageDecoder."""

import io
from typing import Literal

import numpy as np

from irc.core.element_type import Array, u8
from irc.core.fields import In
from irc.core.node import Node
from irc.core.registry import op


@op("ImageDecoder")
class ImageDecoder(Node):
    """The pixels [height, width, channels] in the bytes of JPEG, JPEG 2000, PNG, BMP, TIFF, WebP or PNM."""

    data: In
    pixel_format: Literal["RGB", "BGR", "Grayscale"] = "RGB"
    in_opsets, keeps_types = False, True

    @property
    def decompresses(self) -> bool:
        return True

    def validate_and_infer_types(self) -> None:
        self.check(self.data.element_type.merge(u8) is u8, "the data must be bytes")
        self.set_output_type(0, u8, [None, None, 1 if self.pixel_format == "Grayscale" else 3])

    def compute(self, data: Array) -> Array:
        from PIL import Image

        formats = "JPEG", "JPEG2000", "PNG", "BMP", "TIFF", "WEBP", "PPM"
        try:
            image = Image.open(io.BytesIO(data.tobytes()), formats=formats)
            pixels = np.atleast_3d(
                np.asarray(image.convert("L" if self.pixel_format == "Grayscale" else "RGB"))
            )
        except (OSError, Image.DecompressionBombError) as error:
            raise ValueError(f"the image cannot be decoded: {error}") from None
        return pixels[..., ::-1] if self.pixel_format == "BGR" else pixels
