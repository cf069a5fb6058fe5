"""Work in a thread that does not keep the process alive, as an executor's would after Ctrl-C or an error."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from nodeagent.base.values import T


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Starts it, and returns a function that waits for its result or raises its error."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future.result
