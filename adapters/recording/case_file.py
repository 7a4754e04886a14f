"""Turns batches of entries into the chunks of one case's file.

Each write makes a chunk of frames' pixels, one of maps' pixels, and a journal chunk of the entries. So
results can be read without the pixels, and damage to the pixels, which are nearly all of the file, costs no
target, mark or grade. Entries are numbered, which shows a reader where some are missing. A vital entry is
written again in the next journal chunk, as a spare.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sonograde.adapters.recording.batches import RecordBatch, has_pixels
from sonograde.adapters.recording.chunks import RecordedMessage
from sonograde.adapters.recording.codec import encode
from sonograde.adapters.recording.entries import (
    PIXEL_CHANNELS,
    SPARE_CHANNEL,
    Closing,
    Gap,
    Opening,
    channel_of,
    is_vital,
)
from sonograde.adapters.recording.mcap_file import McapFile, create
from sonograde.adapters.recording.unclosed import Unclosed


class CaseFile:
    """One case's recording while it is being written. Only the writer's thread uses it."""

    def __init__(self, folder: Path, opening: Opening, unclosed: Unclosed | None = None) -> None:
        """Begin a new file in `folder`, or continue the `unclosed` one."""
        self._opening = opening
        if unclosed:
            self._file = McapFile(unclosed.path, unclosed.file, unclosed.size)
            self._sequence, self._time_ns = unclosed.sequence, unclosed.time_ns
        else:
            self._file = create(folder, f"{opening.started:%Y-%m-%d_%H%M%S}_case-{opening.case:03}")
            self._sequence = self._time_ns = 0
        self._spares: list[RecordedMessage] = []
        self.path = self._file.path

    @property
    def size(self) -> int:
        return self._file.size

    def write(self, batches: Sequence[RecordBatch]) -> None:
        """Write the spares of the previous write and then all these batches, or raise OSError."""
        sequence, time_ns = self._sequence, self._time_ns
        if batches and not sequence:
            batches = [RecordBatch(self._opening, batches[0].time_ns, (self._opening,)), *batches]
        journal, spares = list(self._spares), []
        pixels: dict[type, list[RecordedMessage]] = {}
        for batch in batches:
            time_ns = max(time_ns, batch.time_ns)  # tools sort by time, and the wall clock may step back
            for entry in batch.entries:
                sequence += 1
                try:
                    data = encode(entry)
                except Exception:  # such as a name that is not Unicode; it must not end the recording
                    entry = Gap(cause="unwritable")
                    data = encode(entry)
                journal.append(RecordedMessage(channel_of(type(entry)), sequence, time_ns, data))
                if has_pixels(entry):
                    raw = np.ascontiguousarray(entry.pixels).reshape(-1).view(np.uint8).data
                    message = RecordedMessage(PIXEL_CHANNELS[type(entry)][0], sequence, time_ns, raw)
                    pixels.setdefault(type(entry), []).append(message)
                elif is_vital(entry, self._opening):
                    spares.append(RecordedMessage(SPARE_CHANNEL[0], sequence, time_ns, data))
        if journal:
            self._file.append([*pixels.values(), journal])
        self._sequence, self._time_ns = sequence, time_ns
        self._spares = [spare._replace(time_ns=time_ns) for spare in spares]

    def close(self, last: Sequence[RecordBatch]) -> None:
        """Write the `last` batches, a `Closing` and the file's index."""
        try:
            self.write([*last, RecordBatch(self._opening, self._time_ns or last[0].time_ns, (Closing(),))])
            self.write([])
        except OSError:
            self._file.mark_ended()
            raise
        finally:
            self._file.close()
