"""One throwaway server process, with its own directory, port and log."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

from scripts import SetupError
from scripts.commands import Command

HOST = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 15


def free_port() -> int:
    # Below the ephemeral range, where an outgoing connection could take it during a restart.
    # SystemRandom, because test workers may share a seed.
    for port in random.SystemRandom().sample(range(15000, 32000), 100):
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port
    raise SetupError(f"No free port on {HOST}.")


class Daemon:
    """Leaving the `with` block stops the process and deletes its directory.

    PostgreSQL, PgBouncer and MariaDB refuse to run as root, so with `drop_root` a root caller's
    commands run as `nobody`.
    """

    def __init__(
        self, name: str, *, drop_root: bool = False, stop_signal: int = signal.SIGTERM
    ) -> None:
        self.name = name
        self.port = free_port()
        self._stop_signal = stop_signal
        self._user = pwd.getpwnam("nobody") if drop_root and os.geteuid() == 0 else None
        # Root's own TMPDIR may be closed to other users.
        parent = "/tmp" if self._user else None
        self.directory = Path(tempfile.mkdtemp(prefix=f"sa-agent-{name}-", dir=parent))
        if self._user:
            os.chown(self.directory, self._user.pw_uid, self._user.pw_gid)
        self._log = self.directory / "log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.stop()
        shutil.rmtree(self.directory, ignore_errors=True)

    def write(self, name: str, text: str) -> Path:
        """Put a file where the server can read it."""
        path = self.directory / name
        path.write_text(text, encoding="utf-8")
        if self._user:
            os.chown(path, self._user.pw_uid, self._user.pw_gid)
        return path

    def prepare(self, command: Command) -> None:
        """Run a set-up command to its end."""
        if self._spawn(command).wait() != 0:
            raise self._failure(f"could not be set up by {command[0]}")

    def start(self, command: Command, ready: str | Callable[[], bool]) -> None:
        """Start the server and wait until it logs the text `ready`, or `ready()` is true."""
        process = self._spawn(command)
        deadline = time.monotonic() + START_SECONDS
        while not (ready in self.output() if isinstance(ready, str) else ready()):
            if process.poll() is not None:
                raise self._failure(f"exited with status {process.returncode}")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_SECONDS} seconds")
            time.sleep(0.02)

    def stop(self) -> None:
        if self._process is None:
            return
        self._process.send_signal(self._stop_signal)
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None

    def _spawn(self, command: Command) -> subprocess.Popen[bytes]:
        user = self._user
        with self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    command,
                    cwd=self.directory,
                    # The log is searched for English text.
                    env={**os.environ, "LC_ALL": "C", "TMPDIR": str(self.directory)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=subprocess.STDOUT,
                    user=user.pw_uid if user else None,
                    group=user.pw_gid if user else None,
                    extra_groups=[] if user else None,
                )
            except OSError as error:
                who = f" as the user {user.pw_name}" if user else ""
                raise SetupError(f"Cannot run {command[0]}{who}: {error.strerror}.") from error
        return self._process

    def output(self) -> str:
        return self._log.read_text(encoding="utf-8", errors="replace")

    def _failure(self, what: str) -> SetupError:
        return SetupError(f"{self.name} {what}. Its log ends:\n{self.output()[-3000:]}")
