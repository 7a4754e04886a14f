"""Writes frames in each scanner format. Where a library can write the format, it does."""

import io
import struct
import zlib

import av
import h5py
import nibabel
import nrrd
import numpy as np
import scipy.io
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
    cine.PixelData = frames.tobytes()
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
        "PixelData": encapsulate([jpeg(frame, quality=95) for frame in frames])
        if is_jpeg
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
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = np.ascontiguousarray(np.atleast_2d(array).T)
            if stored.dtype.kind == "c":
                stored = stored.view([("real", stored.real.dtype), ("imag", stored.real.dtype)])
            file.create_dataset(name, data=stored, compression="gzip")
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
    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for name in ("Red", "Green", "Blue"):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (np.arange(256, dtype="<u2") * 257).tobytes()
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
            lambda path: write_dicom(path, grey, uid.ImplicitVRLittleEndian, **palette),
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
        ],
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
