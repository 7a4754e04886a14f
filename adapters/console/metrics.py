"""The service's health as Prometheus metrics."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sonograde.streamer.results import Health

Samples = Mapping[Any, float]
"""A metric's values, by the tuple of their labels' values."""


@dataclass(frozen=True, eq=False)
class Metrics(Collector):
    """The state of the service at one scrape."""

    health: Health | None
    stalled: bool
    viewers: int
    refusals: Mapping[str, int]

    def as_text(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        yield _gauge("running", "1 while the engine is publishing.", {(): not self.stalled})
        yield _gauge("console_viewers", "Pages and programs that are watching.", {(): self.viewers})
        refusals = {(reason,): count for reason, count in self.refusals.items()}
        yield _counter("console_refusals", "Requests that the console turned away.", refusals, "reason")
        if health := self.health:
            yield _gauge("problems", "Reasons why the service is not well.", {(): len(health.problems)})
            for part in (_devices, _links, _streams, _latency, _recording):
                yield from part(health)


def _devices(health: Health) -> Iterator[Metric]:
    devices = health.devices.items()
    received = {(name,): device.received for name, device in devices}
    used = {(name,): device.used for name, device in devices}
    dropped = {(name, reason): count for name, device in devices for reason, count in device.dropped.items()}
    rates = {(name,): device.rate_hz for name, device in devices}
    yield _counter("received", "Messages received: those used plus those dropped.", received, "device")
    yield _counter("used", "Messages used.", used, "device")
    yield _counter("dropped", "Messages dropped.", dropped, "device", "reason")
    yield _gauge("rate_hertz", "Messages a second.", rates, "device")


def _links(health: Health) -> Iterator[Metric]:
    links = health.links.items()
    states = {(name, link.state): 1 for name, link in links}
    yield _gauge("link_state", "1 for each link's present state.", states, "link", "state")
    yield _gauge("link_peers", "Connected peers.", {(name,): link.peers for name, link in links}, "link")


def _streams(health: Health) -> Iterator[Metric]:
    streams = health.streams.items()
    statuses = {(name, stream.status): 1 for name, stream in streams}
    models = {(name, s.model, str(bool(s.simulated)).lower()): 1 for name, s in streams if s.model}
    made = {(name,): stream.maps_made for name, stream in streams}
    discarded = {(name,): stream.maps_discarded for name, stream in streams}
    yield _gauge("stream_status", "1 for each stream's present status.", statuses, "stream", "status")
    yield _gauge("model_info", "1 for each model in use.", models, "stream", "model", "simulated")
    yield _counter("maps_made", "Map refreshes published.", made, "stream")
    yield _counter("maps_discarded", "Map refreshes that were out of date when ready.", discarded, "stream")


def _latency(health: Health) -> Iterator[Metric]:
    latency = {tuple(key.split("_")[:2]): ms / 1000 for key, ms in (health.latency or {}).items()}
    yield _gauge("latency_seconds", "From a frame's arrival to its result.", latency, "result", "statistic")


def _recording(health: Health) -> Iterator[Metric]:
    if (recording := health.recording) is None:
        return
    yield _gauge("recording_state", "1 for the recorder's present state.", {(recording.state,): 1}, "state")
    yield _gauge("recording_written_bytes", "Bytes recorded.", {(): recording.written_bytes})
    yield _counter("recording_shed", "Events that were not recorded.", {(): recording.shed})
    if recording.free_bytes is not None:
        yield _gauge("recording_free_bytes", "Free space on the recording disk.", {(): recording.free_bytes})


def _gauge(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    return _filled(GaugeMetricFamily(f"sonograde_{name}", meaning, labels=labels), samples)


def _counter(name: str, meaning: str, samples: Samples, *labels: str) -> Metric:
    return _filled(CounterMetricFamily(f"sonograde_{name}", meaning, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples.items():
        family.add_metric(labels, value)
    return family
