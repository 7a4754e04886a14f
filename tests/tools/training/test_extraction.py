import logging
import multiprocessing
import os
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest

from sonograde.adapters.site import Site
from sonograde.models.dce import config as dce_config
from sonograde.models.errors import InputError
from sonograde.models.rf import config as rf_config
from sonograde.streamer.settings import RfSettings
from sonograde.tools.training import workers as workers_module
from sonograde.tools.training.extraction import ExtractionFailure, ExtractionJob, extract
from sonograde.tools.training.workers import run_all, run_on_threads, workers


@pytest.fixture
def jobs(tmp_path):
    for number in range(3):
        (tmp_path / f"{number}.txt").write_text(str(number))
    return [ExtractionJob(tmp_path / f"{number}.txt", Site(rf=RfSettings())) for number in range(3)]


@pytest.fixture
def attempt(tmp_path):
    """Extracts, and gives the outcomes and the names of the files that were read."""

    def run(jobs, stop_at=None):
        read = []

        def work(job):
            if job.path.stem == stop_at:
                raise KeyboardInterrupt
            read.append(job.path.stem)
            return {"value": np.array(int(job.path.read_text()))}

        outcomes = extract(work, jobs, tmp_path / "cache")
        return [
            each if isinstance(each, ExtractionFailure) else int(each["value"]) for each in outcomes
        ], "".join(read)

    return run


def test_an_interrupted_run_resumes_and_a_finished_one_reads_nothing(attempt, jobs):
    with pytest.raises(KeyboardInterrupt):
        attempt(jobs, stop_at="2")
    assert attempt(jobs) == ([0, 1, 2], "2")
    assert attempt(jobs[::-1]) == ([2, 1, 0], "")


def test_only_what_could_change_the_features_makes_them_again(attempt, jobs, tmp_path):
    attempt(jobs)
    jobs[0].path.write_text("70")
    jobs[1] = replace(jobs[1], site=Site(rf=RfSettings(frame_rate_hz=30)))
    jobs[2] = replace(jobs[2], site=Site(recordings=False, rf=RfSettings(model=tmp_path)))
    assert attempt(jobs) == ([70, 1, 2], "01")
    assert attempt([replace(jobs[2], request=5)]) == ([2], "2")


@pytest.mark.parametrize("config", [rf_config, dce_config])
def test_a_new_feature_version_makes_the_features_again(attempt, jobs, monkeypatch, config):
    attempt(jobs)
    monkeypatch.setattr(config, "FEATURE_VERSION", config.FEATURE_VERSION + 1)
    assert attempt(jobs)[1] == "012"


def test_a_changed_threshold_makes_the_features_again(attempt, jobs, monkeypatch):
    attempt(jobs)
    features = replace(rf_config.CONFIG.features, wall_filter_hz=0.7)
    monkeypatch.setattr(rf_config, "CONFIG", replace(rf_config.CONFIG, features=features))
    assert attempt(jobs)[1] == "012"


def test_files_of_one_size_and_time_that_swap_names_are_read_again(attempt, jobs, tmp_path):
    for job in jobs:
        os.utime(job.path, (0, 0))
    attempt(jobs)
    spare = jobs[0].path.rename(tmp_path / "spare")
    jobs[1].path.rename(jobs[0].path)
    spare.rename(jobs[1].path)
    assert attempt(jobs) == ([1, 0, 2], "01")


def test_a_detached_headers_data_counts_whatever_it_is_called(attempt, jobs, tmp_path):
    (tmp_path / "mask.nhdr").write_text(
        "NRRD0004\ntype: uchar\nencoding: raw\nsizes: 2 2\ndata file: a.dat\n"
    )
    job = replace(jobs[0], other_files=(tmp_path / "mask.nhdr",))
    for time in (1, 2):
        (tmp_path / "a.dat").write_bytes(bytes([time] * 4))
        os.utime(tmp_path / "a.dat", (time, time))
        assert attempt([job]) == ([0], "0")


def test_a_damaged_cache_entry_is_made_again(attempt, jobs, tmp_path):
    attempt(jobs)
    for size, entry in zip((0, 10, 200), (tmp_path / "cache").iterdir(), strict=True):
        entry.write_bytes(entry.read_bytes()[:size])
    assert attempt(jobs) == ([0, 1, 2], "012")


def test_an_unreadable_file_ends_nothing_and_is_tried_again(attempt, jobs):
    jobs[1].path.write_text("not a number")
    (first, failure, last), _ = attempt(jobs)
    assert (first, last) == (0, 2) and "1.txt could not be read" in failure.reason
    assert attempt(jobs)[1] == "1"


def test_workers_leave_ctrl_c_to_the_command_and_one_that_dies_gives_a_message():
    with workers(jobs=2):
        assert run_all(signal.getsignal, [signal.SIGINT] * 2, "Asking") == [signal.SIG_IGN] * 2
        assert run_on_threads(abs, [-1, -2], "Fitting") == [1, 2]
        assert not multiprocessing.active_children(), "idle workers would only hold memory"
        with pytest.raises(InputError, match="worker process died"):
            run_all(os._exit, [1, 1], "Dying")


def test_tasks_on_threads_run_together_in_this_process_and_log_their_progress(monkeypatch, caplog):
    monkeypatch.setattr(workers_module, "_LOG_PERIOD_S", 0)
    both = threading.Barrier(2, timeout=60)  # it cannot be sent to another process
    with workers(jobs=2), caplog.at_level(logging.INFO):
        assert sorted(run_on_threads(threading.Barrier.wait, [both, both], "Meeting")) == [0, 1]
    assert caplog.messages == ["Meeting: 1 of 2.", "Meeting: 2 of 2."]


def test_a_task_that_fails_on_a_thread_leaves_no_other_running():
    def work(number):
        if number == 0:
            raise InputError("This task fails.")
        threading.Event().wait(0.05)

    before = set(threading.enumerate())
    with workers(jobs=2), pytest.raises(InputError, match="This task fails"):
        run_on_threads(work, range(8), "Failing")
    assert set(threading.enumerate()) <= before
