"""A private Postgres cluster, for `agentkit dev` and the tests."""

import fcntl
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentkit.cli.dev.postgres import Binaries, unprivileged
from agentkit.errors import SetupError

HOST = "127.0.0.1"
SUPERUSER = "postgres"
PATIENCE = 90


def data_major(directory: Path) -> int | None:
    """The major version that wrote the cluster in `directory`, if there is one."""
    version = directory / "data" / "PG_VERSION"
    return int(version.read_text()) if version.exists() else None


def unused_port() -> int:
    with socket.create_server((HOST, 0)) as trial:
        return int(trial.getsockname()[1])


def write_private(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text(text)


class Cluster:
    """One server with stock durability, whose data, log and password all live in `directory`.

    It listens on loopback only and asks everyone for the password. It has no Unix socket, whose path could be too long.

    Every Postgres process inherits a locked descriptor of `directory`. So the lock says whether any of them lives,
    whoever started it, which a process id on file cannot: after a reboot that may be a stranger's.
    """

    def __init__(self, directory: Path, binaries: Binaries, port: int) -> None:
        self.directory = directory.absolute()
        self.binaries = binaries
        self.port = port
        self._data = self.directory / "data"
        self._log = self.directory / "log"
        self._password = self.directory / "password"
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def password(self) -> str:
        return self._password.read_text()

    @property
    def running(self) -> bool:
        if not self.directory.exists():
            return False
        try:
            with self._locked():
                return False
        except BlockingIOError:
            return True

    def url(self, database: str = "postgres", user: str = SUPERUSER) -> str:
        return f"postgresql://{user}:{self.password}@{HOST}:{self.port}/{database}"

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def init(self, password: str | None = None, *, durable: bool = True) -> None:
        """Creates the cluster unless it exists. An interrupted try leaves nothing that looks like one."""
        if self._data.exists():
            return
        self.directory.mkdir(parents=True, exist_ok=True)
        draft = self.directory / "draft"
        if draft.exists():
            shutil.rmtree(draft)
        draft.mkdir(mode=0o700)
        write_private(self._password, password or secrets.token_hex(24))
        self._hand_over(draft, self._password)
        options = [f"--username={SUPERUSER}", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        if not durable:
            options.append("--no-sync")
        if self._spawn("initdb", "-D", "{}/draft", "--pwfile={}/password", *options).wait() != 0:
            raise self._failure("could not be created")
        draft.rename(self._data)

    def start(self, **settings: object) -> None:
        """Returns once the server accepts connections. `settings` are Postgres parameters for this run."""
        self._hand_over(self._data)
        settings = {"listen_addresses": HOST, "port": self.port, "unix_socket_directories": "", **settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        process = self._process = self._spawn("postgres", "-D", "{}/data", *options)
        self._wait(lambda: process.poll() is not None or self._ready(process.pid), "did not start in time")
        if process.poll() is not None:
            raise self._failure("did not start")

    def stop(self) -> None:
        """Shuts down cleanly, without waiting for clients. Also stops a server that a killed process left behind."""
        self._end(signal.SIGINT)

    def crash(self) -> None:
        """Ends every process with nothing flushed, so that the next start has to recover from the WAL."""
        self._end(signal.SIGQUIT)

    def _end(self, how: signal.Signals) -> None:
        if self._process is not None:
            self._process.send_signal(how)
        elif self.running and (lines := self._pid_file()):
            with suppress(ProcessLookupError):
                os.kill(int(lines[0]), how)
        self._wait(lambda: not self.running, "did not stop in time")
        if self._process is not None:
            self._process.wait()
            self._process = None

    def _pid_file(self) -> list[str]:
        try:
            return (self._data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return []

    def _ready(self, pid: int) -> bool:
        # The line that pg_ctl waits for. A trial connection could reach some other server on the port.
        lines = self._pid_file()
        return len(lines) >= 8 and lines[0] == str(pid) and lines[7].strip() == "ready"

    @contextmanager
    def _locked(self) -> Iterator[int]:
        descriptor = os.open(self.directory, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield descriptor
        finally:
            os.close(descriptor)

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        """Runs a Postgres program. `{}` in an argument stands for the cluster's folder."""
        account = unprivileged()
        self._log.touch(mode=0o600)
        with self._locked() as descriptor, self._log.open("ab") as log:
            # The unprivileged account may be barred from the folders above ours, as under /root. A path through
            # the inherited descriptor skips them, so nobody's permissions need loosening.
            folder = f"/proc/self/fd/{descriptor}" if account and sys.platform == "linux" else str(self.directory)
            return subprocess.Popen(
                [self.binaries.directory / program, *(argument.replace("{}", folder) for argument in arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=_environment(),
                pass_fds=[descriptor],
                # Ctrl-C must not reach Postgres, which has to outlive the drain of its clients.
                start_new_session=True,
                **account,
            )

    def _hand_over(self, *paths: Path) -> None:
        """Gives Postgres the owner and modes that it insists on, which copying a project does not keep."""
        account = unprivileged()
        self.directory.chmod(0o711 if account else 0o700)
        for path in paths:
            path.chmod(0o700 if path.is_dir() else 0o600)
            if account and path.stat().st_uid != account["user"]:
                for each in (*path.rglob("*"), path):
                    os.lchown(each, account["user"], account["group"])

    def _wait(self, condition: Callable[[], bool], otherwise: str) -> None:
        deadline = time.monotonic() + PATIENCE
        while not condition():
            if time.monotonic() > deadline:
                raise self._failure(otherwise)
            time.sleep(0.02)

    def _failure(self, what: str) -> SetupError:
        tail = "\n".join(self.log().splitlines()[-8:])
        return SetupError(f"Postgres in {self.directory} {what}. Its log ends:\n{tail}")


def _environment() -> dict[str, str]:
    """Keeps the user's keys and PG* variables from the server. On macOS it does not start without a locale."""
    kept = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH", "TZ") if name in os.environ}
    return {**kept, "LC_ALL": "C"}
