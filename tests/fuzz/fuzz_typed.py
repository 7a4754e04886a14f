"""Fuzzes the readers of what people type: sheets and site files. It needs `pip install atheris`.

    python tests/fuzz/fuzz_typed.py FOLDER -max_total_time=600

A finding is any error but an InputError.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["sonograde"]):
    from sonograde.adapters.sheets.pathology import read_cores, read_planes
    from sonograde.adapters.site import load_site
    from sonograde.models.errors import InputError

EXAMPLES = (
    "patient;file;gleason;x_mm;y_mm;mri;size_mm;core;split\nA;a.npz;7 (3+4);1,5;20;PI-RADS 4;12;1;train\n",
    "Title\npatient,file,gleason,target,needle_angle_deg\nB,a.npz,ISUP 2,T1,10\nC,.\\a.npz,PIN,T2,\n",
    "patient\tfile\tmask\tgleason\tspacing_mm\tdynamic_range_db\tbolus\nA\ta.npz\ta.npz\tGG3\t0.2\t38\t1\n",
    """scanner = "a"
[rf]
geometry = [{ kind = "convex", radius_mm = [10, 60], angle_deg = [-70, 70], shape = [8, 64] }]
model = "phantom:"
[dce]
spacing_mm = [0.1, 0.2]
origin_px = [3, 5]
[[igtl]]
listen = "127.0.0.1:1"
allow = ["127.0.0.0/8"]
[zmq]
frames = "tcp://[::1]:2"
[console]
listen = "localhost:3"
""",
)


def main(folder, *options):
    corpus, path = Path(folder) / "corpus", Path(folder) / "typed"
    corpus.mkdir(parents=True, exist_ok=True)
    (path.parent / "a.npz").touch()
    for number, text in enumerate(EXAMPLES):
        (corpus / str(number)).write_text(text)

    def read(data):
        path.write_bytes(data)
        for reader in (read_cores, read_planes, load_site):
            with suppress(InputError):
                reader(path)

    atheris.Setup([sys.argv[0], str(corpus), "-timeout=20", f"-artifact_prefix={folder}/", *options], read)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
