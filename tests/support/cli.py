import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from lowtune.cli.main import main

PROGRAMS = Path(__file__).parent.parent / "programs"
EXAMPLES = Path(__file__).parent.parent.parent / "examples"
# Some releases of HIP take an empty list for no list.
NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "HIP_VISIBLE_DEVICES": "-1"}


PRELOADED = ("cli.main", "cli.summary", "session.tuning", "session.session", "session.inspecting", "session.profiling")
# Each command is forked from a process that has imported all this, which saves it several seconds.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload([f"lowtune.{name}" for name in PRELOADED])


def _command(words, cwd, environment, outputs):
    # A suite that a script starts in the background inherits an ignored SIGINT.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), number)
    sys.argv, tempfile.tempdir = ["lowtune", *words], None
    main()


class Started:
    """A command under way."""

    def __init__(self, *words, cwd, gpu=False, env=None):
        self._outputs = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115 - closed by `finish`
        environment, paths = _environment(gpu, env), [each.name for each in self._outputs]
        self.process = FORKS.Process(target=_command, args=([*map(str, words)], cwd, environment, paths))
        self.process.start()

    def errors(self):
        return Path(self._outputs[1].name).read_text()

    def finish(self):
        self.process.join(900)
        self.process.kill()
        with self._outputs[0] as out, self._outputs[1] as err:
            return subprocess.CompletedProcess([], self.process.exitcode, out.read(), err.read())


def _environment(gpu, env):
    return {**os.environ, **({} if gpu else NO_GPU), **(env or {})}


def lowtune(*words, cwd, gpu=False, code=0, env=None):
    """`run`, and a command with variables that Python itself reads, start as a user's would."""
    if words[0] == "run" or any(name.startswith("PYTHON") for name in env or ()):
        command, environment = [sys.executable, "-P", "-m", "lowtune", *map(str, words)], _environment(gpu, env)
        done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=900)
    else:
        done = Started(*words, cwd=cwd, gpu=gpu, env=env).finish()
    assert done.returncode == code, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def lowtune_json(command, *words, **options):
    return json.loads(lowtune(command, "--json", *words, **options).stdout)
