"""Runs the real `sonograde serve` in a process of its own, on free loopback ports."""

import socket
import subprocess
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Self

import psutil

from sonograde.models.errors import InputError

SONOGRADE = (sys.executable, "-P", "-m", "sonograde.tools")


def run_command(*arguments: object) -> None:
    """Run a command quietly, to its end."""
    done = subprocess.run(
        [*SONOGRADE, *map(str, arguments)], capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode:
        raise InputError(f"`sonograde {arguments[0]}` failed. {done.stdout}{done.stderr}".strip())


def free_ports(count: int) -> list[int]:
    """Return loopback ports that a server can listen on, and that no other program is about to be given."""
    ports = []
    for _ in range(count):
        # The system hands out no port whose last connection has just closed, though a server may ask for it.
        with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
            server.accept()[0].close()
            ports.append(server.getsockname()[1])
    return ports


class LocalService:
    """A context manager that starts the service and waits until it is ready, and stops it on exit."""

    def __init__(self, folder: Path, site: str, console_port: int | None = None) -> None:
        """`site` is the text of a site file without its listening links. `console_port` 0 picks a port."""
        self.igtl_port, self.frames_port, self.results_port, spare = free_ports(4)
        site += f'\n[[igtl]]\nlisten = "127.0.0.1:{self.igtl_port}"\n'
        site += f'\n[zmq]\nframes = "tcp://127.0.0.1:{self.frames_port}"\n'
        site += f'results = "tcp://127.0.0.1:{self.results_port}"\n'
        self.console_port = None if console_port is None else console_port or spare
        if self.console_port:
            site += f'\n[console]\nlisten = "127.0.0.1:{self.console_port}"\n'
        self.site_file = folder / "site.toml"
        self.site_file.write_text(site, encoding="utf-8")
        self.program: tuple[str, ...] = SONOGRADE
        self.log: deque[str] = deque(maxlen=1000)

    @property
    def console_url(self) -> str:
        return f"http://127.0.0.1:{self.console_port}/"

    def frames_url(self, link: str) -> str:
        """`link` is `igtl` or `zmq`."""
        return f"{link}://127.0.0.1:{self.igtl_port if link == 'igtl' else self.frames_port}"

    def results_url(self, link: str) -> str:
        return f"{link}://127.0.0.1:{self.igtl_port if link == 'igtl' else self.results_port}"

    def usage(self) -> psutil.Process:
        """Return the process to measure. In a virtual environment on Windows, that is a launcher's child."""
        started = psutil.Process(self.process.pid)
        return next((child for child in started.children() if child.name() == started.name()), started)

    def __enter__(self) -> Self:
        self.start()
        return self

    def start(self) -> None:
        # Windows has no SIGTERM, so closing its input stops it. That also happens if this process is killed.
        command = [*self.program, "serve", "--site", str(self.site_file), "--until-eof"]
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, encoding="utf-8", errors="replace"
        )
        try:
            ready = self._read_log(until="Ready.")
        except BaseException:
            self.process.kill()
            raise
        if not ready:
            self.stop()
            raise InputError("The service did not start. " + "\n".join(self.log).removeprefix("Error: "))
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._reader.join(5)

    def stop(self) -> int:
        """Stop the service in the orderly way, and return its exit status."""
        assert self.process.stdin
        self.process.stdin.close()
        try:
            return self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()

    def kill(self) -> None:
        """End the service with no chance to close anything, as a crash would."""
        self.usage().kill()
        self.__exit__()

    def _read_log(self, until: str | None = None) -> bool:
        assert self.process.stderr
        for line in self.process.stderr:
            self.log.append(line.rstrip())
            if until and until in line:
                return True
        self.process.stderr.close()
        return False
