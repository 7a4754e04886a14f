"""The one error that users see."""


class InputError(Exception):
    """Something the user gave is wrong. The message names the cause and the fix; commands exit with 2."""


NO_MEMORY = (
    "There is not enough memory. Close other programs, raise this one's limit, or use smaller frames or a "
    "shorter clip."
)
