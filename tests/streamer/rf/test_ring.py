import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from sonograde.models.arrays import read_only
from sonograde.models.rf.resampling import FrameStamp, Resampler, TimedFrame
from sonograde.models.rf.ring import Ring, slots_for
from sonograde.streamer.limits import MAX_FRAME_BYTES, MAX_RING_BYTES


def flat(value, dtype=np.float32):
    return (read_only(np.full((2, 16), value, dtype)),)


def new_ring(slots=110, dtype=np.float32):
    return Ring([(32, np.dtype(dtype))], slots)


def values(ring, slots):
    return ring.buffers[0][slots, 0]


@given(st.integers(104, 130), st.integers(100, 300), st.integers(0, 40))
def test_a_window_is_the_last_hundred_frames_for_exactly_as_long_as_the_ring_says(slots, before, after):
    ring = new_ring(slots)
    for number in range(before + after + 1):
        if number == before:
            window, written = ring.window_slots(), ring.written
        if number < before + after:
            ring.add(flat(number), number, 0.0)
    assert ring.still_holds(written) == (values(ring, window).tolist() == list(range(before - 100, before)))


@given(st.integers(1, MAX_FRAME_BYTES))
def test_a_ring_has_spare_slots_within_the_limit_or_is_refused(frame_bytes):
    slots = slots_for(frame_bytes, MAX_RING_BYTES)
    assert (
        frame_bytes > 0.99 * MAX_RING_BYTES / 104
        if slots is None
        else 104 <= slots <= MAX_RING_BYTES / frame_bytes
    )


def test_a_blend_that_overshoots_int16_is_clipped_and_does_not_wrap():
    ring = new_ring(dtype=np.int16)
    ring.add_blend(
        [flat(value, np.int16) for value in (0, 32767, 32767, 0)], (-0.0625, 0.5625, 0.5625, -0.0625), 0, 0
    )
    assert (ring.buffers[0][0, :32] == 32767).all()


@given(
    st.sampled_from([20, 20, 21, 30, 47, 80]),
    st.sets(st.integers(1, 400), max_size=8),
    st.sets(st.integers(1, 400), max_size=3),
    st.integers(0, 20),
)
def test_a_full_window_is_evenly_spaced_and_holds_nothing_from_before_a_cut(rate_hz, lost, cuts, hindsight):
    """Each frame holds its own time, which a cubic reproduces."""
    ring = new_ring()
    resampler, times, earliest = Resampler(ring, 20), [], 0
    for number in sorted(set(range(400 + 6 * rate_hz)) - lost):
        times.append(number / rate_hz)
        resampler.add(TimedFrame(len(times), flat(times[-1]), times[-1], FrameStamp(times[-1], True, None)))
        if number in cuts:
            serial = max(len(times) - hindsight, 1)
            resampler.cut(serial)
            earliest = max(earliest, times[serial - 1])
        if len(ring.entries) == 100:
            window = values(ring, ring.window_slots())
            assert np.allclose(np.diff(window), 0.05, atol=1e-4)
            assert window[0] > earliest - 1e-4
            assert sum(window[0] < missing / rate_hz < window[-1] for missing in lost) <= 2
    assert len(ring.entries) == 100
