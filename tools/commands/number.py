"""The type of options that take a decimal number."""

import math
from typing import Any

import click


class Number(click.FloatRange):
    """A `click.FloatRange` that also refuses NaN, which click's own lets through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> float:
        number = float(super().convert(value, param, ctx))
        if math.isnan(number):
            self.fail("nan is not a number.", param, ctx)
        return number
