"""The one error that users see."""


class InputError(Exception):
    """Something the user gave is wrong. The message names the cause and the fix; commands exit with 2."""
