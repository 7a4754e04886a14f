import subprocess

import numba
import pytest

from sonograde.adapters.site import load_site
from sonograde.streamer.engine import Engine
from sonograde.tools.warm_up import warm_up

SITE = """
[rf]
frame_rate_hz = 20
geometry = [{kind = "linear", width_mm = 20, depth_mm = [0, 30]}]

[dce]
spacing_mm = 0.5
dynamic_range_db = 40
origin_px = [0, 0]
"""


@pytest.mark.parametrize("compiles", [False, True])
def test_a_second_process_warms_the_other_stream_only_when_kernels_are_compiled(
    tmp_path, monkeypatch, compiles
):
    (site_file := tmp_path / "site.toml").write_text(SITE)
    engine, started, warmed = Engine(load_site(site_file), {}), [], []
    engine.warm()
    warm, popen = engine.warm, subprocess.Popen

    def warm_after_an_install(streams):
        if compiles:
            numba.njit(lambda: 1)()
        warmed.append((streams, [process.returncode for process in started]))
        warm(streams)

    def start(*arguments, **options):
        started.append(popen(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(engine, "warm", warm_after_an_install)
    monkeypatch.setattr(subprocess, "Popen", start)
    warm_up(engine, site_file)
    assert warmed == [(["rf"], [None] * compiles), (["dce"], [0] * compiles)]
    assert [process.args[-2:] for process in started] == [[site_file, "dce"]] * compiles
