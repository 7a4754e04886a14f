"""Renders self-contained HTML pages, and formats the numbers and figures in them."""

import base64
import io
import math
import re
from datetime import date
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2
from markupsafe import Markup

from sonograde.models.metrics import Estimate, Spread

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
"""The palette of Okabe and Ito, whose colours colour-blind readers can tell apart."""
_NO_VALUE = "–"


def render_page(template: str, **context: object) -> str:
    """Fill a template that extends `page.html`.

    A true `simulated` in the context adds its warning, and a `study` adds its sheet, scanner and the date.
    """
    return _environment().get_template(template).render(context, today=date.today())


def new_figure(width_in: float = 6.4, height_in: float = 3.6) -> "Figure":
    """Make a figure that needs no display. Its text is never parsed as a formula."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.rcsetup import cycler

    matplotlib.rcParams.update(
        {
            "axes.prop_cycle": cycler(color=COLOURS),
            "axes.spines.right": False,
            "axes.spines.top": False,
            "font.size": 9,
            "legend.frameon": False,
            "text.parse_math": False,
        }
    )
    return Figure(figsize=(width_in, height_in), dpi=130, layout="constrained")


def figure_uri(figure: "Figure") -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", metadata={"Software": None})
    return png_uri(picture.getvalue())


def png_uri(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def number(value: float | None, digits: int = 2) -> str:
    return _NO_VALUE if value is None or not math.isfinite(value) else f"{value:,.{digits}f}"


def percent(share: float | None, digits: int = 0) -> str:
    return _NO_VALUE if share is None or not math.isfinite(share) else f"{share:.{digits}%}"


def interval(estimate: Estimate | None, digits: int = 2) -> str:
    """Format an estimate with its interval, such as `0.91 (0.84 to 0.97)`."""
    if estimate is None:
        return _NO_VALUE
    value, low, high = (number(each, digits) for each in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})" if math.isfinite(estimate.low) else value


def mean_sd(shares: Spread) -> str:
    """Format a mean and standard deviation as percentages, such as `81 ± 11%`."""
    if math.isfinite(shares.sd):
        return f"{100 * shares.mean:.0f} ± {shares.sd:.0%}"
    return percent(shares.mean)


def css_string(text: str) -> Markup:
    """Quote text as a CSS string. Every character is escaped, so that none can end the string."""
    # A page's margin breaks no word by itself, so long ones get zero-width spaces.
    plain = re.sub(r"\S{20}(?=\S{10})", "\\g<0>\u200b", Markup(text).striptags())
    return Markup('"' + "".join(f"\\{ord(letter):x}" for letter in plain) + '"')


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "percent": percent, "interval": interval, "mean_sd": mean_sd}
    environment.filters["css_string"] = css_string
    environment.globals["version"] = version("sonograde")
    return environment
