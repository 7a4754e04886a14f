"""The baseline for the live service: what one would write with pyigtl's server, scipy and scikit-learn.

It does less than the service: no checks of the hold, no B-mode, no CRC and no recording. Its network and
mixture are fitted to noise, since only their cost matters. Run as `python -m ... PORT`.
"""

import json
import sys
import warnings

import numpy as np
import pyigtl
from sklearn.mixture import GaussianMixture
from sklearn.neural_network import MLPRegressor

from sonograde.adapters.links.igtl import devices
from sonograde.models.arrays import Floats
from sonograde.tools.benchmarks.rf import scipy_spectra
from sonograde.tools.benchmarks.rig import SCANNER, targets


class _UntrainedClassifier:
    def __init__(self) -> None:
        random = np.random.default_rng(0)
        with warnings.catch_warnings(action="ignore"):
            self._network = MLPRegressor(hidden_layer_sizes=(100, 50), activation="logistic", max_iter=2)
            self._network.fit(random.normal(size=(200, 50)), random.normal(size=(200, 6)))
        self._mixture = GaussianMixture(4, random_state=0).fit(random.normal(size=(200, 2)))

    def malignancy(self, spectra: Floats) -> Floats:
        scaled = np.log(np.nan_to_num(spectra) + 1e-6)
        latent = self._network.predict(scaled - scaled.mean(axis=1, keepdims=True))
        probability: Floats = self._mixture.predict_proba(latent[:, :2])[:, 2:].sum(axis=1)
        return probability


def serve(port: int) -> None:
    x_mm, y_mm = SCANNER.geometry.positions(SCANNER.lines, SCANNER.samples)
    columns, rows = ((mm - mm.min()).astype(int) for mm in (x_mm, y_mm))
    tiles = rows * (columns.max() + 1) + columns
    strips = []
    for target in targets(5):
        across, along = x_mm - target.position_mm[0] + 1, y_mm - target.position_mm[1] + 5
        inside = (across >= 0) & (across < 2) & (along >= 0) & (along < 10)
        box = tuple(slice(axis.min(), axis.max() + 1) for axis in inside.nonzero())
        labels = np.where(inside, 2 * along.astype(int) + across.astype(int), -1)[box]
        strips.append((target.name, box, scipy_spectra(labels)))
    whole, classifier = scipy_spectra(tiles), _UntrainedClassifier()
    ring, count = np.zeros((100, SCANNER.lines, SCANNER.samples), np.int16), 0
    server = pyigtl.OpenIGTLinkServer(port=port, local_server=True)
    server.send_message(
        pyigtl.StringMessage('{"results": [{"type": "health"}]}', device_name=devices.STATE), wait=False
    )
    print("Ready.", flush=True)
    while True:
        frame = server.wait_for_message("RF")
        ring[count % 100] = frame.image[0]  # a magnitude spectrum does not mind where the ring starts
        count += 1
        if count < 100:
            continue
        common = {"type": "grade", "time": frame.timestamp, "progress": 1}
        grades = [
            common | {"target": name, "score": float(classifier.malignancy(spectra(ring[:, *box])).mean())}
            for name, box, spectra in strips
        ]
        state = json.dumps({"results": grades})
        server.send_message(pyigtl.StringMessage(state, device_name=devices.STATE), wait=False)
        image = np.zeros((1, rows.max() + 1, columns.max() + 1), np.uint8)
        image.ravel()[: tiles.max() + 1] = 1 + 254 * classifier.malignancy(whole(ring))
        message = pyigtl.ImageMessage(image, timestamp=frame.timestamp, device_name="SonogradeRF")
        server.send_message(message, wait=False)


if __name__ == "__main__":
    serve(int(sys.argv[1]))
