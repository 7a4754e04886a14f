"""Makes Ctrl-C and SIGTERM end a command in the same orderly way, whatever it is doing."""

import _thread
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_RETRY_S = 0.05


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on either signal, so that half-written output is removed on the way out.

    numba's compiler runs Python code in callbacks from LLVM, where Python can only print an exception and go
    on. So an interrupt that is lost there is raised again, and any later error is reported as the interrupt.
    """
    caught: list[int] = []
    report_unraisable = sys.unraisablehook

    def interrupt(number: int, _: object) -> None:
        caught.append(number)
        raise KeyboardInterrupt

    def raise_again(unraisable: Any) -> None:
        if not caught:
            report_unraisable(unraisable)
        elif unraisable.exc_type is KeyboardInterrupt:
            retry = threading.Timer(_RETRY_S, _thread.interrupt_main, [caught[0]])
            retry.daemon = True
            retry.start()

    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    sys.unraisablehook = raise_again
    try:
        yield
    except BaseException as error:
        if not caught or (isinstance(error, SystemExit) and not error.code):
            raise
        print("Interrupted.", file=sys.stderr)
        sys.exit(128 + caught[0])
