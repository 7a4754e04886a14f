"""A tour of the Python API: `python workbench.py FOLDER`. It needs no data, and writes its pictures there.

Everything here is simulated, so none of its numbers says anything about patients.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import sonograde
from sonograde.tools.simulator.dce import Bolus
from sonograde.tools.simulator.dce_patient import DcePatient
from sonograde.tools.simulator.dce_scanner import DceScanner
from sonograde.tools.simulator.rf import Hold, RfScanner
from sonograde.tools.simulator.rf_patient import Lesion, RfPatient

out = Path(sys.argv[1])
out.mkdir(parents=True, exist_ok=True)
lesions = (Lesion(x_mm=0, y_mm=15, gleason="4+4", radius_mm=6),)
figure = Figure(figsize=(13, 4), layout="constrained")
rf_axes, contrast_axes, curve_axes = (figure.add_subplot(1, 3, number) for number in (1, 2, 3))

# An RF hold, as an array of (frames, lines, samples). The path of a file would do as well.
probe = RfScanner.sector(32)
times, frames = zip(*Hold(RfPatient(1, lesions), probe).frames(seconds=5.5), strict=True)
site = {"scanner": "phantom", "rf": probe.settings().model_dump(exclude_none=True)}  # or "site.toml"
model = sonograde.load_model("phantom:rf")
hold = sonograde.analyze(np.array(frames), site, times, {"lesion": (0, 15), "deep": (0, 32)}, model=model)

for name, grade in hold.grades.items():
    print(f"{name}: {grade.status}, {grade.grade}, score {grade.score}")
malignancy = hold.maps["rf.malignancy"]
print(f"{np.sum(malignancy.values > 0.5)} pixels look malignant.")
hold.maps["rf.bmode"].plot(rf_axes)
malignancy.plot(rf_axes, alpha=0.5)

# A contrast bolus, with no model. Each value of a mask is a region, whose mean curve is fitted.
screen = DceScanner(columns=96, rows=64, rate_hz=2)
bolus, seconds = Bolus(DcePatient(1, lesions), screen), np.arange(0, 90, 0.5)
cine = np.array([bolus.frame(time_s) for time_s in seconds])
site = {"dce": screen.settings().model_dump(exclude_none=True)}
contrast = sonograde.analyze(cine, site, seconds, region=bolus.mask())

contrast.maps["dce.pt"].plot(contrast_axes)
for value, curve in contrast.regions.items():
    print(f"Region {value}: {curve.area_mm2:.0f} mm2, peak at {curve.parameters['pt']:.1f} s")
    curve_axes.plot(curve.times_s, curve.measured_db, ".", label=f"region {value}")
    if curve.fitted_db is not None:
        curve_axes.plot(curve.times_s, curve.fitted_db, "black")
curve_axes.set(xlabel="s from the contrast's arrival", ylabel="dB above the baseline")
curve_axes.legend()
figure.savefig(out / "workbench.png")

# A table is a list of rows, so pandas.DataFrame(hold.table()) takes it as it is.
print([(row["target"], row["grade"]) for row in hold.table()])
hold.save(out / "hold")
