"""A map as the Python API gives it: a numpy array with its matrix, which can plot itself."""

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sonograde.adapters.export.picture import colour_map, value_range, within_fan
from sonograde.models.arrays import Array, Floats
from sonograde.streamer.built_in import METHODS
from sonograde.streamer.method import spec_of
from sonograde.streamer.results import Map
from sonograde.streamer.transforms import apply

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class PlacedMap(Map):
    """One picture or parameter map. `index_to_world` takes (column, row, 0, 1) to the world, in mm."""

    @classmethod
    def of(cls, result: Map) -> Self:
        """Wrap one of the engine's maps. The scanner's screen is black beyond its fan, as in every export."""
        shown = within_fan(result)
        return cls(**{each.name: getattr(shown, each.name) for each in fields(Map)})

    @property
    def values(self) -> Array:
        """(rows, columns): float32 with NaN for unknown or, for a picture and `rf.class`, uint8."""
        return self.pixels

    @property
    def unit(self) -> str:
        """The unit of the values, which is empty if they have none."""
        return spec_of(self.name, METHODS).unit

    def positions_mm(self) -> Floats:
        """Return the (rows, columns, 3) world position of each pixel's centre."""
        rows, columns = np.indices(self.pixels.shape)
        return apply(self.index_to_world, np.dstack([columns, rows, 0 * rows]))

    def plot(self, ax: "Axes | None" = None, **style: Any) -> "Axes":
        """Draw the map on `ax`, or in a new pyplot figure, and return the axes. `style` goes to `imshow`.

        The axes are in mm along the map's rows and columns, which are x and y if the probe is untracked.
        Unknown pixels are transparent, so a map can be drawn over its picture on the same axes.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots()[1]
        spec = spec_of(self.name, METHODS)
        low, high = (0.0, 255.0) if spec.is_picture else value_range(self, spec)
        usual = {"cmap": "gray" if spec.is_picture else colour_map(self.name), "interpolation": "nearest"}
        scale = {} if "norm" in style else {"vmin": low, "vmax": high}
        values = np.ma.array(self.pixels, mask=(self.pixels == 0) & (self.name == "rf.class"))
        image = ax.imshow(values, extent=self._extent_mm(), origin="upper", **{**usual, **scale, **style})
        if not spec.is_picture:
            ax.figure.colorbar(image, ax=ax, label=spec.unit)
        ax.set(title=self.name + " (simulated model)" * bool(self.simulated), xlabel="mm", ylabel="mm")
        return ax

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.pixels, dtype=dtype, copy=copy)

    def __repr__(self) -> str:
        return (
            f"<PlacedMap {self.name}, {self.pixels.shape[0]} × {self.pixels.shape[1]}, at {self.time:.1f} s>"
        )

    def _extent_mm(self) -> tuple[float, float, float, float]:
        """Return the left, right, bottom and top edges, measured along the map's own axes."""
        edges = []
        for step, count in zip(self.index_to_world[:3, :2].T, self.pixels.shape[::-1], strict=True):
            direction = step / np.linalg.norm(step) * np.sign(step[np.argmax(abs(step))])
            first_mm, step_mm = float(direction @ self.index_to_world[:3, 3]), float(direction @ step)
            edges.append((first_mm - step_mm / 2, first_mm + (count - 0.5) * step_mm))
        (left, right), (top, bottom) = edges
        return left, right, bottom, top
