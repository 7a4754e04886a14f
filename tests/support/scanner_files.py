"""Writes frames in each scanner format. Where a library can write the format, it does."""

import io
import struct
import tarfile
import zlib

import av
import h5py
import imagecodecs
import nibabel
import nrrd
import numpy as np
import scipy.io
import tifffile
from lzallright import LZOCompressor
from PIL import Image
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from sonograde.adapters.files.source import open_source
from sonograde.adapters.site import parse_site
from sonograde.streamer.events import Frame

PATIENT = "Doe^Quentin"
MET_TYPES = {"u1": "MET_UCHAR", "i2": "MET_SHORT", "f4": "MET_FLOAT"}


def site(**sections):
    return parse_site(sections, "the test's site")


def read_frames(path, site=None, stream=None, **options):
    """The pixels and the times of a file's usable frames."""
    frames = [each for each in open_source(path, site, stream, **options).events() if isinstance(each, Frame)]
    return np.array([frame.pixels for frame in frames]), np.array([frame.time for frame in frames])


def pictures(count=5, shape=(12, 16), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def echoes(count=5, shape=(6, 64), seed=0):
    return np.random.default_rng(seed).integers(-2000, 2000, (count, *shape), np.int16)


def frame_fields(times, **per_frame):
    """PLUS's fields for each frame. A value of None is left out."""
    columns = {"Timestamp": () if times is None else times} | per_frame
    return {
        f"Seq_Frame{number:04d}_{name}": " ".join(map(str, np.ravel(value)))
        for name, values in columns.items()
        for number, value in enumerate(values)
        if value is not None
    }


def write_metaimage(path, frames, times=None, compressed=False, **fields):
    data = zlib.compress(frames.tobytes(), 1) if compressed else frames.tobytes()
    data_file = fields.pop("ElementDataFile", "LOCAL" if path.suffix == ".mha" else f"{path.stem}.raw")
    header = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": frames.dtype.byteorder == ">",
        "CompressedData": compressed,
        "DimSize": " ".join(map(str, frames.shape[2::-1])),
        "ElementNumberOfChannels": frames.shape[3] if frames.ndim == 4 else 1,
        "ElementSpacing": "1 1 1",
        "ElementType": MET_TYPES[frames.dtype.str[1:]],
        "PatientName": PATIENT,
        **frame_fields(times),
        **fields,
        "ElementDataFile": data_file,
    }
    text = "".join(f"{key} = {value}\n" for key, value in header.items()).encode()
    path.write_bytes(text + data if path.suffix == ".mha" else text)
    if path.suffix == ".mhd":
        path.with_suffix(".raw").write_bytes(data)
    return path


def write_nrrd(path, frames, times=None, **fields):
    kinds = ["vector"] * (frames.ndim - 3) + ["domain", "domain", "list"]
    header = {"kinds": kinds, "patient": PATIENT, **frame_fields(times), **fields}
    nrrd.write(str(path), frames, header, index_order="C", compression_level=1)
    return path


def region(box, cm=0.02, spatial_format=1, data_type=1, units=3):
    item = Dataset()
    item.RegionSpatialFormat, item.RegionDataType, item.RegionFlags = spatial_format, data_type, 0
    item.RegionLocationMinX0, item.RegionLocationMinY0 = box[:2]
    item.RegionLocationMaxX1, item.RegionLocationMaxY1 = box[2] - 1, box[3] - 1
    item.PhysicalUnitsXDirection = item.PhysicalUnitsYDirection = units
    item.PhysicalDeltaX, item.PhysicalDeltaY = np.broadcast_to(cm, 2).tolist()
    return item


def jpeg(frame, **options):
    data = io.BytesIO()
    Image.fromarray(frame).save(data, options.pop("format", "JPEG"), **options)
    return data.getvalue()


def palette(colours):
    """The DICOM attributes of a (256, 3) palette of levels."""
    attributes = {"PhotometricInterpretation": "PALETTE COLOR"}
    for name, levels in zip(("Red", "Green", "Blue"), np.transpose(colours), strict=True):
        attributes[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        attributes[f"{name}PaletteColorLookupTableData"] = (levels * 257).astype("<u2").tobytes()
    return attributes


ENCODERS = {
    uid.JPEGBaseline8Bit: lambda frame: jpeg(frame, quality=95),
    uid.JPEGLosslessSV1: lambda frame: imagecodecs.jpeg8_encode(frame, lossless=True),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda frame: imagecodecs.jpeg2k_encode(frame, codecformat="J2K", mct=False),
    uid.HTJ2KLossless: lambda frame: imagecodecs.htj2k_encode(frame, reversible=True),
}


def write_dicom(path, frames, syntax=uid.ExplicitVRLittleEndian, **attributes):
    """One tissue region over the whole picture, and 40 ms a frame. An attribute of None is left out."""
    cine = Dataset()
    cine.file_meta = FileMetaDataset()
    cine.SOPClassUID, cine.SOPInstanceUID = uid.UltrasoundMultiFrameImageStorage, "1.2.3.4"
    cine.PatientName = cine.PatientID = cine.StudyDescription = PATIENT
    cine.NumberOfFrames, cine.Rows, cine.Columns = frames.shape[:3]
    cine.SamplesPerPixel, cine.PixelRepresentation = 3 if frames.ndim == 4 else 1, 0
    cine.BitsAllocated = cine.BitsStored = 8 * frames.itemsize
    cine.HighBit = cine.BitsStored - 1
    cine.PixelData = frames.astype(
        frames.dtype.newbyteorder("<" if syntax.is_little_endian else ">")
    ).tobytes()
    is_jpeg = syntax == uid.JPEGBaseline8Bit
    defaults = {
        "Modality": "US",
        "FrameTime": 40,
        "SequenceOfUltrasoundRegions": [region((0, 0, cine.Columns, cine.Rows))],
        "PhotometricInterpretation": "MONOCHROME2"
        if frames.ndim == 3
        else "YBR_FULL_422"
        if is_jpeg
        else "RGB",
        "PlanarConfiguration": 0 if frames.ndim == 4 else None,
        "PixelData": encapsulate(list(map(ENCODERS[syntax], frames)))
        if syntax in ENCODERS
        else cine.PixelData,
    }
    for name, value in (defaults | attributes).items():
        if value is not None:
            setattr(cine, name, value)
    cine.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    if syntax == uid.RLELossless:
        cine.compress(syntax)
    cine.save_as(path, enforce_file_format=True)
    return path


def write_nifti(path, frames, spacing=(0.2, 0.2), step=0.04, units=("mm", "sec"), kind=nibabel.Nifti1Image):
    image = kind(frames.T[:, :, np.newaxis], np.eye(4))
    image.header.set_zooms((*spacing, 1, step))
    image.header.set_xyzt_units(*units)
    image.header["descrip"] = PATIENT
    nibabel.save(image, path)
    return path


def write_mat73(path, **arrays):
    """A dictionary becomes a struct, and an array of objects a cell array."""

    def store(group, name, array):
        if isinstance(array, dict):
            inner = group.create_group(name)
            for field in array.items():
                store(inner, *field)
            return inner
        stored = np.ascontiguousarray(np.atleast_2d(array).T)
        if stored.dtype == object:
            cells = group.file.require_group("#refs#")
            references = [store(cells, f"{name}{at}", each).ref for at, each in enumerate(array)]
            return group.create_dataset(name, data=[references], dtype=h5py.ref_dtype)
        if stored.dtype.kind == "c":
            stored = stored.view([("real", stored.real.dtype), ("imag", stored.real.dtype)])
        return group.create_dataset(name, data=stored, compression="gzip")

    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            store(file, name, array)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    return path


def write_ultrasonix(path, frames, rate_hz=20, tagged=False, kind=16):
    header = struct.pack("<19i", kind, *frames.shape, 16, *[0] * 8, 2, 6_600_000, 40_000_000, rate_hz, 128, 0)
    path.write_bytes(header + b"".join(b"tag!" * tagged + frame.tobytes() for frame in frames))
    return path


def write_clarius(path, frames, times, sample_bytes=2):
    count, lines, values = frames.shape
    stamped = (
        struct.pack("<Q", round(time * 1e9)) + frame.tobytes()
        for time, frame in zip(times, frames, strict=True)
    )
    path.write_bytes(
        struct.pack("<5I", 0, count, lines, values * 2 // sample_bytes, sample_bytes) + b"".join(stamped)
    )
    return path


def lzop(data, block_bytes=2000):
    """Pack bytes as `lzop` does, with an Adler-32 of each block."""
    header = struct.pack(">3H2B4IB", 0x1040, 0x20A0, 0x0940, 1, 5, 0x03000001, 0o100644, 0, 0, 0)
    parts = [b"\x89LZO\0\r\n\x1a\n", header, struct.pack(">I", zlib.adler32(header))]
    for start in range(0, len(data), block_bytes):
        block = data[start : start + block_bytes]
        packed = min(block, LZOCompressor().compress(block), key=len)
        parts += [struct.pack(">3I", len(block), len(packed), zlib.adler32(block)), packed]
    return b"".join([*parts, bytes(4)])


def write_tar(path, members):
    with tarfile.open(path, "w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def cell(*arrays):
    """A MATLAB cell array, as `scipy.io.savemat` takes it."""
    cells = np.empty(len(arrays), object)
    for number, array in enumerate(arrays):
        cells[number] = array
    return cells


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_gif(path, frames, duration=40):
    first, *others = map(Image.fromarray, frames)
    first.save(path, save_all=True, append_images=others, duration=duration)
    return path


def write_slicer_sequence(path, frames, times, frames_last=True, mm=0.5):
    """A `.seq.nrrd` in the layout of today's Slicer, or in its older one."""
    axis, volume = (3, frames.T[:, :, None]) if frames_last else (0, frames.transpose(0, 2, 1)[..., None])
    header = {
        "space": "right-anterior-superior",
        "kinds": np.insert(["domain"] * 3, axis, "list").tolist(),
        "labels": ["time" if at == axis else "" for at in range(4)],
        "space directions": np.insert(np.diag([mm, mm, 1]), axis, np.nan, axis=0),
        f"axis {axis} index type": "numeric",
        f"axis {axis} index values": " ".join(map(str, times)),
    }
    nrrd.write(str(path), volume, header, compression_level=1)
    return path


def write_video(path, frames, codec="libx264", pixels="yuv420p", rate_hz=25, **options):
    with av.open(str(path), "w") as container:
        container.metadata["title"] = PATIENT
        stream = container.add_stream(codec, rate=rate_hz, options=options)
        stream.height, stream.width, stream.pix_fmt = *frames.shape[1:3], pixels
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.stack([frame] * 3, -1), "rgb24")))
        container.mux(stream.encode())
    return path


def write_examples(folder, suffix):
    """Small valid files of one format, in each of its forms."""
    rf, grey, colour, times = echoes(3, (4, 16)), pictures(3, (8, 8)), pictures(3, (8, 8, 3)), [1, 1.05, 1.1]
    poses = {f"{tool}ToTrackerTransform": [np.eye(4, dtype=int)] * 3 for tool in ("Probe", "Reference")}
    plus = frame_fields(times, ImageStatus=["OK", "INVALID", "OK"], **poses)
    plus |= {"UltrasoundImageType": "RF_IQ_LINE", "UltrasoundImageOrientation": "FM"}
    greys = palette(np.arange(256)[:, None] * [1, 1, 1])
    fragmented = encapsulate([jpeg(frame) for frame in grey], 2)
    writers = {
        ".npz": [
            lambda path: np.savez(path, frames=rf, times=times),
            lambda path: np.savez_compressed(path, frames=colour, times=times),
            lambda path: np.savez(path, frames=np.asfortranarray(rf * np.complex64(1j))),
        ],
        ".mha": [
            lambda path: write_metaimage(path, rf, **plus),
            lambda path: write_metaimage(path, colour, times, True, ElementSpacing="0.2 0.2 1"),
        ],
        ".nrrd": [
            lambda path: write_nrrd(path, rf, encoding="raw", **plus),
            lambda path: write_nrrd(path, grey, times, spacings=[0.2, 0.2, 1]),
            lambda path: write_nrrd(path, colour, times, **{"space directions": np.eye(4, 3, -1) / 5}),
        ],
        ".dcm": [
            lambda path: write_dicom(path, grey, uid.ImplicitVRLittleEndian, **greys),
            lambda path: write_dicom(path, grey, uid.JPEGLosslessSV1),
            lambda path: write_dicom(path, grey, uid.JPEGLSLossless),
            lambda path: write_dicom(path, grey, uid.DeflatedExplicitVRLittleEndian),
            lambda path: write_dicom(path, colour, uid.RLELossless, FrameTimeVector=[0, 40, 50]),
            lambda path: write_dicom(path, grey, uid.JPEGBaseline8Bit, PixelData=fragmented),
            lambda path: write_dicom(path, colour, SequenceOfUltrasoundRegions=None, PixelSpacing=[0.2, 0.2]),
        ],
        ".nii": [
            lambda path: write_nifti(path, grey),
            lambda path: write_nifti(path, rf, kind=nibabel.Nifti2Image),
        ],
        ".mat": [
            lambda path: scipy.io.savemat(path, {"frames": grey, "times": times, "name": PATIENT}),
            lambda path: scipy.io.savemat(path, {"iq": rf.T * 1j, "t": times}, do_compression=True),
            lambda path: scipy.io.savemat(path, {"iq": rf.T * np.complex64(1j), "t": times}),
            lambda path: scipy.io.savemat(path, {"data": {"cine": cell(grey), "t": times, "name": PATIENT}}),
        ],
        ".npy": [lambda path: np.save(path, rf[0]), lambda path: np.save(path, colour[0])],
        ".h5": [lambda path: write_hdf5(path, **{"scan/frames": grey, "scan/times": times})],
        ".tif": [
            lambda path: tifffile.imwrite(
                path, colour, imagej=True, metadata={"axes": "TYXS", "finterval": 0.1}
            ),
            lambda path: tifffile.imwrite(path, grey[0], compression="lzw"),
        ],
        ".gif": [lambda path: write_gif(path, grey)],
        ".lzo": [lambda path: path.write_bytes(lzop(write_clarius(path, rf // 1000, times).read_bytes()))],
        ".tar": [lambda path: write_tar(path, {"a_rf.raw": write_clarius(path, rf, times).read_bytes()})],
        ".rf": [
            lambda path: write_ultrasonix(path, rf),
            lambda path: write_ultrasonix(path, rf, tagged=True),
        ],
        ".raw": [lambda path: write_clarius(path, rf, times), lambda path: write_clarius(path, rf, times, 4)],
    }[suffix]
    paths = [folder / f"example{number}{suffix}" for number in range(len(writers))]
    for write, path in zip(writers, paths, strict=True):
        write(path)
    return paths
