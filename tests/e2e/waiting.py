"""Running programs, and waiting for a state."""

import subprocess
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Only a failing scenario waits this long. An emulated machine can take minutes to boot beside two others.
PATIENCE_SECONDS = 600


class Failure(Exception):
    """A scenario has not gone as it should."""


def check(holds: object, expectation: str) -> None:
    if not holds:
        raise Failure(f"expected that {expectation}")


def check_equal(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise Failure(f"{what}: expected {expected!r}, found {found!r}")


def wait_for(expectation: str, look: Callable[[], T | None], pause_seconds: float = 0.2) -> T:
    """Looks until what it sees is neither None, False nor empty, and returns that."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (seen := look()):
        if time.monotonic() > deadline:
            raise Failure(f"gave up waiting until {expectation}")
        time.sleep(pause_seconds)
    print(f"  {time.strftime('%H:%M:%S')} {expectation}", flush=True)
    return seen


def run(*command: str, stdin: str = "") -> str:
    """Runs a program that must succeed, and returns its output."""
    finished = subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", check=False)
    if finished.returncode != 0:
        raise Failure(f"{' '.join(command)} failed: {finished.stdout}{finished.stderr}")
    return finished.stdout
