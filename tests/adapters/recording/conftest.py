import pytest

from sonograde.adapters.recording import writer
from sonograde.adapters.recording.recorder import Recorder
from sonograde.adapters.site import Site


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "recordings"


@pytest.fixture
def start(folder, monkeypatch):
    """Makes recorders that flush often, so that short recordings have many chunks."""
    monkeypatch.setattr(writer, "FLUSH_S", 0.005)
    started = []

    def start(models=None, **settings):
        site = Site.model_validate({"recordings": folder, "reserve_gb": 0, "rf": {}} | settings)
        started.append(Recorder(site, models or {}))
        return started[-1]

    yield start
    for recorder in started:
        recorder.close()
