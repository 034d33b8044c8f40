"""A real Ray node that stays on loopback. Run as a script, it is that node."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import psutil

LOOPBACK = "127.0.0.1"
# The cluster's own, so that no other user of the machine can run code on it.
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
SWITCHES = {
    **TOKEN,
    "RAY_USAGE_STATS_ENABLED": "0",
    # Without it, Ray finds its own address by the route to a public name server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_worker_prestart": "0",
}


class Node:
    def __init__(self, folder, cpus, gpus, environment, head=None):
        """`folder` is its temporary folder. It holds sockets, so its path must be short."""
        self.folder = Path(folder)
        self.folder.mkdir()
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not (name.startswith("RAY_") or name.endswith("_VISIBLE_DEVICES"))
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(cpus), str(gpus), *([head.address] if head else [])],
            cwd=folder,
            env={**inherited, **SWITCHES, **environment, "TMPDIR": str(folder)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.address = next(line for line in self._process.stdout if line.startswith(LOOPBACK)).strip()

    def processes(self):
        return psutil.Process(self._process.pid).children(recursive=True)

    def kill(self):
        if self._process.returncode is None:
            for process in self.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.send_signal(signal.SIGKILL)
            self._process.kill()
            self._process.communicate()


def serve(cpus, gpus, head=None):
    from ray._private import node, parameter

    class Unreported(node.Node):
        def start_api_server(self, **_):
            """`ray start` runs it even with the dashboard and usage reports off, and it asks for cloud metadata."""
            self._webui_url = ""

    # With TPUs, which are counted unless a number is given, Ray would ask for Google's metadata.
    resources = {"num_cpus": int(cpus), "num_gpus": int(gpus), "resources": {"TPU": 0}}
    settings = parameter.RayParams(
        node_ip_address=LOOPBACK,
        gcs_address=head,
        temp_dir=str(Path.cwd()),
        object_store_memory=2**27,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        **resources,
    )
    print(Unreported(settings, head=head is None).gcs_address, flush=True)
    # It ends with the tests, even if they are killed.
    sys.stdin.read()


if __name__ == "__main__":
    serve(*sys.argv[1:])
