"""The inside of a worker."""

import ast
import contextlib
import ctypes
import importlib
import signal
import sys
from multiprocessing.connection import Connection

from lowtune.lowering.errors import KnobRefused, LowtuneError, TooLarge
from lowtune.workers.process import Failure

PR_SET_PDEATHSIG = 1


def serve(connection: Connection) -> None:
    while True:
        try:
            function, args = connection.recv()
        except EOFError:
            return
        try:
            value = function(*args)
        except KnobRefused as error:
            value = Failure("refused", str(error))
        except TooLarge as error:
            value = Failure("too_large", str(error))
        except Exception as error:
            value = Failure("error", _message(error))
        connection.send(value)


def _message(error: BaseException) -> str:
    if isinstance(error, LowtuneError):
        return str(error)
    # Triton wraps an error once for each callee, and puts the source before the cause.
    while error.__cause__ is not None:
        error = error.__cause__
    text = getattr(error, "error_message", None) or str(error)
    if isinstance(node := getattr(error, "node", None), ast.AST) and not getattr(error, "error_message", None):
        text = f"{ast.unparse(node)} failed"
    elif text.startswith(("CUDA error", "HIP error")):
        # The rest is advice on debugging torch.
        text = text.partition("\n")[0]
    return f"{type(error).__name__}: {' '.join(text.split())[:400]}"


if __name__ == "__main__":
    # Dies with the coordinator, even while the compiler or a kernel hangs.
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    # As an exception, it would look like a crash.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if warm_up := getattr(importlib.import_module(sys.argv[2]), "warm_up", None):
        # Whatever fails here fails again in a call, which reports it.
        with contextlib.suppress(Exception):
            warm_up()
    serve(Connection(int(sys.argv[1])))
