"""Fuzzes a link's parser with atheris, which CI does not install. Any exception or warning is a finding.

PYTHONPATH=tests python tests/fuzz/fuzz_links.py igtl|zmq CORPUS_FOLDER -max_total_time=600
"""

import sys
import warnings
from pathlib import Path

import atheris
import msgpack
import numpy as np

with atheris.instrument_imports(include=["sonograde"]):
    from sonograde.adapters.links.igtl.framing import Framer, FramingLost
    from sonograde.adapters.links.igtl.inputs import events_from
    from sonograde.adapters.links.wire import RefusedMessage
    from sonograde.adapters.links.zeromq.messages import event_from

from support import igtl

PIXELS = np.ones((2, 3), "i2")
PART_BREAK = b"|||"


def feed_igtl(raw):
    """The first header gets the true size and no CRC, so that a mutated body reaches its parser."""
    if len(raw) >= 58 and raw[49] != 0xFF:
        raw = raw[:42] + (len(raw) - 58).to_bytes(8) + bytes(8) + raw[58:]
    framer = Framer()
    while raw:
        count = min(len(raw), len(framer.space))
        framer.space[:count], raw = raw[:count], raw[count:]
        try:
            if message := framer.filled(count):
                events_from(message, 0, "link")
        except FramingLost:
            return
        except RefusedMessage:
            pass


def feed_zmq(raw):
    event_from([memoryview(part) for part in raw.split(PART_BREAK)], 0, "link")


def igtl_seeds():
    fields = {"ATransform": "1 " * 16, "ATransformStatus": "OK", "DepthMm": "5"}
    yield igtl.tracked_frame(PIXELS, 1, fields)
    for metadata in (None, {"IGTL_DEVICE_NAME": "A", "AIndex": "0", "TransformStatus": "OK", "Depth": "1"}):
        yield igtl.image("RF", PIXELS, metadata=metadata)
        yield igtl.points(["T1 MRI high"], [(1, 2, 3)], metadata=metadata)
        for kind, size in {"TRANSFORM": 48, "POSITION": 28, "TDATA": 70}.items():
            yield igtl.message(kind, "A", b"?" * size, metadata=metadata)
    for text in (
        "core T1",
        "mri T1 low",
        '{"type":"targets","targets":[{"name":"T","position_mm":[1,2,3]}]}',
    ):
        yield igtl.string("SonogradeCommand", text)


def zmq_seeds():
    timed = {"device": "RF", "time": 1.5, "matrix": [1.0] * 16}
    for dtype, shape in (("<i2", [2, 6]), ("<c8", [1, 3, 1]), ("u1", [2, 4, 3])):
        header = {"type": "frame", **timed, "shape": shape, "dtype": dtype, "index": 1, "samples": "real"}
        yield msgpack.packb(header) + PART_BREAK + bytes(24)
    yield msgpack.packb({"type": "pose", **timed, "valid": True})
    target = {"name": "T", "position_mm": [1, 2, 3], "mri": "low", "needle_angle_deg": 1}
    yield msgpack.packb({"type": "targets", "targets": [target]})
    yield msgpack.packb({"type": "target_edit", **target, "remove": False})
    yield msgpack.packb({"type": "mark", "what": "core", "target": "T", "time": 1, "label": "a"})


if __name__ == "__main__":
    feed, seeds = {"igtl": (feed_igtl, igtl_seeds), "zmq": (feed_zmq, zmq_seeds)}[sys.argv.pop(1)]
    corpus = Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    warnings.simplefilter("error")
    atheris.Setup(sys.argv, feed)
    atheris.Fuzz()
