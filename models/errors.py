"""The exception for mistakes in what the user gave, and messages that several commands share."""


class InputError(Exception):
    """Something that the user gave is wrong. The message names the cause and the fix.

    A command prints it without a traceback, and exits with status 2.
    """


NO_MEMORY = (
    "There is not enough memory. Close other programs, raise this one's limit, or use smaller frames or a "
    "shorter clip."
)
