"""The `lowtune` command as a whole process."""

import atexit
import contextlib
import os
import sys

from lowtune.cli.main import main


def run() -> None:
    """Leaves without taking the modules apart, which takes over a second once torch is loaded."""
    code: object = None

    # Registered before the handlers of torch and Ray, and so run after them.
    @atexit.register
    def leave() -> None:
        if isinstance(code, int):
            with contextlib.suppress(OSError):
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(code)

    try:
        main()
    except SystemExit as ending:
        code = ending.code
        raise


if __name__ == "__main__":
    run()
