"""Lets long work save itself before Ctrl-C or SIGTERM takes effect."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from metalearn.training.hosts import largest_on_any_host


class HeldSignals:
    """Inside it, the first SIGINT or SIGTERM waits for `release`. A second one acts at once."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled and threading.current_thread() is threading.main_thread()
        self._handlers: dict[int, Any] = {}
        self._held: int | None = None

    def has_come(self) -> bool:
        """Whether a signal is waiting. One that reaches any process then waits in them all."""
        if number := self._enabled and largest_on_any_host(self._held or 0):
            self._held = number
        return bool(number)

    def release(self) -> None:
        """Lets a waiting signal do what it would have done, which is usually to raise or exit."""
        if self._held is not None:
            self.__exit__()
            self.__enter__()

    def __enter__(self) -> Self:
        for number in (signal.SIGINT, signal.SIGTERM) if self._enabled else ():
            if signal.getsignal(number) not in {signal.SIG_IGN, None}:
                self._handlers[number] = signal.signal(number, self._hold)
        return self

    def __exit__(self, *exception: object) -> None:
        while self._handlers:
            signal.signal(*self._handlers.popitem())
        held, self._held = self._held, None
        if held is not None:
            signal.raise_signal(held)

    def _hold(self, number: int, frame: FrameType | None) -> None:
        is_second, self._held = self._held is not None, number
        if is_second:
            self.release()
