"""Waiting for conditions."""

import contextlib
import threading
import time

from nodeagent.kube.api import ApiError

_ANYTHING_TRUE = object()


def wait_for(read, expected=_ANYTHING_TRUE, *, timeout=60, interval=None):
    """Calls `read` until it gives `expected`, or anything true, and returns that.

    With no `interval`, the pauses grow with the wait. Asking the API server is most of the tests' CPU.
    """
    started = time.monotonic()
    while True:
        found = read()
        if found if expected is _ANYTHING_TRUE else found == expected:
            return found
        waited = time.monotonic() - started
        if waited > timeout:
            wanted = "something true" if expected is _ANYTHING_TRUE else repr(expected)
            raise AssertionError(f"waited {timeout} s for {wanted}, and last saw {found!r}")
        time.sleep(interval or min(0.05 + waited / 5, 0.5))


@contextlib.contextmanager
def repeating(work, interval=0.2):
    """Does `work` again and again, in a thread. A request that fails is made anew in the next round."""
    done = threading.Event()

    def repeat():
        while not done.wait(interval):
            with contextlib.suppress(ApiError):
                work()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
