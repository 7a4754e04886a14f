"""Decodes one compressed DICOM frame to its stored values, without any change of colour model.

pydicom decodes JPEG 2000. The others go straight to a codec, for reasons measured with pydicom 3.0:
- RLE goes to Pillow's PackBits decoder. On frames of 480 × 640, pydicom took 6 times the CPU time.
- JPEG and JPEG-LS go to imagecodecs, which can decode a baseline frame's luma alone. pydicom took 2.2 times
  as long in colour. Its decoder for the other kinds, GDCM 3.2, ended the process on 3 of 150 frames that had
  one wrong byte.
"""

import io
import struct
import warnings
from collections.abc import Callable
from itertools import pairwise

import imagecodecs
import numpy as np
from PIL import Image, JpegImagePlugin
from pydicom import Dataset, encaps, uid
from pydicom.pixels.decoders.base import get_decoder
from pydicom.pixels.utils import as_pixel_options

from sonograde.adapters.files.colours import ColourModel
from sonograde.models.arrays import Array
from sonograde.models.errors import InputError

DECODING_ERRORS = (OSError, ValueError, SyntaxError, RuntimeError, struct.error, Image.DecompressionBombError)
"""What the decoders raise on a damaged frame."""
FRAME_STARTS = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP")
"""The first bytes of a frame in JPEG or JPEG-LS, and in the two forms of JPEG 2000."""
_START_OF_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC3, 0xF7)
_END_OF_IMAGE = b"\xff\xd9"
_FILL_BYTE = 0xFF
"""Any number of these may come before a marker."""


def frame_decoder(syntax: uid.UID, header: Dataset, *, luma_only: bool) -> Callable[[bytes], Array]:
    """A function from a frame's bytes to unsigned integers. With `luma_only`, it may give just channel 0."""
    size = (header.Columns, header.Rows)
    if syntax == uid.RLELossless:
        return lambda data: _decode_rle(data, size, header.SamplesPerPixel, header.BitsAllocated // 8)
    if syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        return lambda data: _decode_jpeg(data, syntax, header, luma_only)
    if syntax not in uid.JPEG2000TransferSyntaxes:
        raise InputError("is packed in a maker's own way. Export it uncompressed, or as JPEG or RLE.")
    options = as_pixel_options(
        header,
        number_of_frames=1,
        bits_stored=min(header.get("BitsStored") or header.BitsAllocated, header.BitsAllocated),
        pixel_representation=header.get("PixelRepresentation") or 0,
        planar_configuration=0,
    )
    decoder = get_decoder(uid.JPEG2000)  # It reads the lossless and high-throughput forms too.

    def decode(data: bytes) -> Array:
        with warnings.catch_warnings(action="ignore"):
            frame, _ = decoder.as_array(
                encaps.encapsulate([data]), raw=True, decoding_plugin="pillow", **options
            )
        return frame.view(f"u{frame.itemsize}")

    return decode


def jpeg_colour_model(data: bytes) -> ColourModel | None:
    """The colour model that a baseline JPEG's own markers state, if they do."""
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    names = bytes(component[0] for component in picture.layer)
    if "jfif" not in picture.info and (picture.info.get("adobe_transform") == 0 or names.upper() == b"RGB"):
        return "rgb"
    subsampled = len({component[1:3] for component in picture.layer}) > 1
    return "ybr" if subsampled or "jfif" in picture.info or "adobe_transform" in picture.info else None


def _decode_jpeg(data: bytes, syntax: uid.UID, header: Dataset, luma_only: bool) -> Array:
    # libjpeg would allocate whatever size is declared, and fill in a frame that breaks off.
    at = data.index(b"\xff", 2)
    while (marker := struct.unpack_from("B", data, at + 1)[0]) not in _START_OF_FRAME_MARKERS:
        length = 1 if marker == _FILL_BYTE else 2 + struct.unpack_from(">H", data, at + 2)[0]
        at = data.index(b"\xff", at + length)
    bits, rows, columns, colours = struct.unpack_from(">BHHB", data, at + 4)
    if (
        (rows, columns) != (header.Rows, header.Columns)
        or colours not in (1, 3)
        or bits > header.BitsAllocated
    ):
        raise ValueError("the frame's size is not the cine's")
    if data.rfind(_END_OF_IMAGE, at) < 0:
        raise ValueError("the frame breaks off")
    if syntax in uid.JPEGLSTransferSyntaxes:
        return np.asarray(imagecodecs.jpegls_decode(data))
    # The decoder is told what the frame holds, so that it neither guesses nor converts.
    held = wanted = "RGB" if colours == 3 else None
    if luma_only and colours == 3 and syntax == uid.JPEGBaseline8Bit:
        held, wanted = "YCbCr", "GRAYSCALE"
    return np.asarray(imagecodecs.jpeg8_decode(data, colorspace=held, outcolorspace=wanted))


def _decode_rle(data: bytes, size: tuple[int, int], samples: int, sample_bytes: int) -> Array:
    """Decode PS3.5 annex G: each PackBits segment holds one byte of one colour, most significant first."""
    segments, *starts = struct.unpack_from("<16I", data)
    if segments != samples * sample_bytes:
        raise ValueError("the frame's segments are not the cine's")
    planes = [
        np.asarray(Image.frombytes("L", (size[0] * size[1], 1), data[start:end], "packbits", "L"))
        for start, end in pairwise([*starts[:segments], len(data)])
    ]
    return np.stack(planes, axis=-1).view(f">u{sample_bytes}").reshape(size[1], size[0], samples)
