"""Turn termination signals into an exception, so that a command can store or roll back its work."""

import signal
from collections.abc import Callable
from functools import partial
from typing import Final

import click

TERMINATION_SIGNALS: Final = tuple(
    signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
)


class SignalInterrupt(KeyboardInterrupt):
    """The process received `signal_number`. `exit_code` is what a shell would report for it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(signal_number).name}")
        self.exit_code = 128 + signal_number


def raise_on_signals() -> None:
    """Make the next termination signal raise `SignalInterrupt`, and ignore the later ones."""
    _set_handler(_raise_interrupt)


def ignore_signals() -> None:
    """Ignore termination signals, while work is stored that would otherwise be lost."""
    _set_handler(lambda signal_number, frame: None)  # Child processes would inherit SIG_IGN.


def _raise_interrupt(signal_number: int, frame: object) -> None:
    """Raise `SignalInterrupt` for `signal_number`. `frame` is unused."""
    ignore_signals()
    raise SignalInterrupt(signal_number)


def _set_handler(handler: Callable[[int, object], None]) -> None:
    """Install `handler` until the command exits, except for SIGHUP under `nohup`."""
    context = click.get_current_context()
    for signal_number in TERMINATION_SIGNALS:
        previous_handler = signal.getsignal(signal_number)
        if signal_number.name != "SIGHUP" or previous_handler != signal.SIG_IGN:
            signal.signal(signal_number, handler)
            context.call_on_close(partial(signal.signal, signal_number, previous_handler))
