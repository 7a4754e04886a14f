"""Decodes one compressed DICOM frame to its stored values, without any change of colour model.

pydicom decodes JPEG 2000. The others go straight to a codec, for reasons measured with pydicom 3.0:
- RLE goes to Pillow's PackBits decoder. On frames of 480 × 640, pydicom took 6 times the CPU time.
- Baseline JPEG goes to Pillow, which can decode the luma alone. pydicom took 2.2 times as long in colour.
- Lossless and 12-bit JPEG and JPEG-LS go to imagecodecs. pydicom's decoder for them, GDCM 3.2, ended the
  process on 3 of 150 frames that had one wrong byte.
"""

import io
import struct
import warnings
from collections.abc import Callable
from itertools import pairwise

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


def frame_decoder(syntax: uid.UID, header: Dataset, *, luma_only: bool) -> Callable[[bytes], Array]:
    """A function from a frame's bytes to unsigned integers. With `luma_only`, it may give just channel 0."""
    size = (header.Columns, header.Rows)
    if syntax == uid.RLELossless:
        return lambda data: _decode_rle(data, size, header.SamplesPerPixel, header.BitsAllocated // 8)
    if syntax == uid.JPEGBaseline8Bit:
        return lambda data: _decode_baseline_jpeg(data, size, luma_only)
    if syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        return lambda data: _decode_deep_jpeg(data, header, syntax in uid.JPEGLSTransferSyntaxes)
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


def _decode_baseline_jpeg(data: bytes, size: tuple[int, int], luma_only: bool) -> Array:
    picture = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    if picture.size != size or picture.mode not in ("L", "RGB"):
        raise ValueError("the frame's size is not the cine's")
    if picture.mode == "RGB":
        if luma_only:
            picture.draft("L", None)  # This leaves the chroma undecoded.
        # The decoder is told what the frame holds, so that it neither guesses nor converts.
        picture.tile = [picture.tile[0]._replace(args=("L", "YCbCr") if luma_only else ("RGB", "RGB"))]
    return np.asarray(picture)


def _decode_deep_jpeg(data: bytes, header: Dataset, is_jpeg_ls: bool) -> Array:
    import imagecodecs

    # libjpeg would allocate whatever size is declared, and fill in a frame that breaks off.
    at = 2
    while struct.unpack_from("B", data, at + 1)[0] not in _START_OF_FRAME_MARKERS:
        at += 2 + struct.unpack_from(">H", data, at + 2)[0]
    bits, *sizes = struct.unpack_from(">BHHB", data, at + 4)
    if sizes != [header.Rows, header.Columns, header.SamplesPerPixel] or bits > header.BitsAllocated:
        raise ValueError("the frame's size is not the cine's")
    if _END_OF_IMAGE not in data:
        raise ValueError("the frame breaks off")
    if is_jpeg_ls:
        return np.asarray(imagecodecs.jpegls_decode(data))
    unchanged = "RGB" if header.SamplesPerPixel == 3 else None
    return np.asarray(imagecodecs.jpeg8_decode(data, colorspace=unchanged, outcolorspace=unchanged))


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
