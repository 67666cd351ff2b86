"""Makes Ctrl-C and SIGTERM stop a command at any moment, with one line and no traceback."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

_WORDS = {signal.SIGINT: "Interrupted.", signal.SIGTERM: "Terminated."}
_SECONDS_BETWEEN_TRIES = 0.5


class Stopped(BaseException):
    """A signal asked the command to stop."""


class StopRequest:
    """Inside it, a signal ends the process at once. Inside `raising`, it raises `Stopped`.

    An exception would not do at first: a library that is being imported can crash on one.
    """

    def __init__(self, advice: str) -> None:
        self._advice = advice
        self._number: int | None = None
        self._handlers: dict[int, Any] = {}
        self._is_raising = False
        self._reminder: threading.Timer | None = None

    @property
    def message(self) -> str:
        """What to tell the user."""
        return _WORDS[signal.Signals(self.status - 128)] + self._advice

    @property
    def status(self) -> int:
        """The exit status."""
        return 128 + (self._number or signal.SIGINT)

    def __enter__(self) -> Self:
        for number in _WORDS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in {signal.SIG_IGN, None}:
                self._handlers[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())

    @contextmanager
    def raising(self) -> Iterator[None]:
        """Lets work unwind. Whatever error a signal turns into on the way, `Stopped` comes out."""
        report = sys.unraisablehook
        sys.unraisablehook = lambda lost: None if lost.exc_type is Stopped else report(lost)
        self._is_raising = True
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            if self._number is None and isinstance(error, Exception):
                raise
            raise Stopped from error
        finally:
            self._is_raising, sys.unraisablehook = False, report
            if self._reminder:
                self._reminder.cancel()

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._number = number
        if not self._is_raising:
            os.write(2, f"metalearn: {self.message}\n".encode())
            os._exit(self.status)
        # Python drops what is raised in a garbage collector's callback, and JAX has one.
        if self._reminder:
            self._reminder.cancel()
        self._reminder = threading.Timer(_SECONDS_BETWEEN_TRIES, signal.raise_signal, [number])
        self._reminder.start()
        raise Stopped
