"""Servers that a test starts for itself, and may therefore stop, restart and cut off."""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from django.db import connection, connections
from django.db.utils import load_backend

from tests.support.processes import free_port, wait_for


def new_connection(**changes):
    """Another connection to the test's database, or with these settings to another."""
    settings = connection.settings_dict | changes
    return load_backend(settings["ENGINE"]).DatabaseWrapper(settings, "default")


@contextmanager
def as_default(other):
    """Have the models use this connection for a while."""
    previous, connections["default"] = connections["default"], other
    try:
        yield other
    finally:
        connections["default"] = previous


def find_program(name):
    debian = sorted(map(str, Path("/usr/lib/postgresql").glob("*/bin")), reverse=True)
    found = shutil.which(name, path=os.pathsep.join([*debian, os.environ["PATH"], "/usr/sbin"]))
    assert found, f"{name} is not installed"
    return found


class _Server:
    """Lives in a folder of its own, under an ordinary account: these programs are not for root."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="periodic-server-"))
        self.port, self.process, self._account = free_port(), None, {}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def _spawn(self, program, *arguments):
        with (self.folder / "log").open("a") as log:
            command = [find_program(program), *map(str, arguments)]
            return subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **self._account
            )

    def _run(self, program, *arguments):
        assert self._spawn(program, *arguments).wait() == 0, self.log

    def _wait_until_ready(self):
        def is_ready():
            assert self.process.poll() is None, self.log
            probe = self._spawn("pg_isready", "-h127.0.0.1", f"-p{self.port}", "-Upostgres")
            return probe.wait() == 0

        wait_for(is_ready, explain=lambda: self.log)

    def stop(self, how=signal.SIGINT):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)
            self.process = None

    def close(self):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)


class PrivatePostgreSQL(_Server):
    """It offers TLS. SIGINT stops it cleanly; SIGQUIT as a crash would."""

    def __init__(self):
        super().__init__()
        self._run("initdb", "-Ddata", "-Upostgres", "-Atrust", "-EUTF8", "--no-locale", "--no-sync")
        self._run(
            *("openssl", "req", "-x509", "-nodes", "-subj", "/CN=localhost", "-newkey", "rsa:2048"),
            *("-keyout", "data/server.key", "-out", "data/server.crt"),
        )
        self.settings = {
            "HOST": "127.0.0.1",
            "PORT": self.port,
            "NAME": "postgres",
            "USER": "postgres",
            "PASSWORD": "",
            "OPTIONS": {"sslmode": "disable"},
        }

    def start(self):
        if not self.process:
            self.process = self._spawn(
                *("postgres", "-Ddata", "-h127.0.0.1", f"-p{self.port}", f"-k{self.folder}"),
                *("--ssl=on", "--shared_buffers=32MB"),
            )
            self._wait_until_ready()


class PgBouncer(_Server):
    """Transaction pooling in front of a private PostgreSQL."""

    def __init__(self, server, pool_size):
        super().__init__()
        lines = [
            "[databases]",
            f"postgres = host=127.0.0.1 port={server.port} user=postgres",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            f"default_pool_size = {pool_size}",
            "server_round_robin = 1",
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(lines))
        self.process = self._spawn("pgbouncer", "pgbouncer.ini")
        self._wait_until_ready()

    def stop(self, how=None):
        super().stop(signal.SIGKILL)  # other signals mean different things in each release


class Relay:
    """Carries connections to the test's database server, and loses them when told to."""

    def __init__(self):
        usual_port = {"postgresql": 5432, "mysql": 3306}[connection.vendor]
        settings = connection.settings_dict
        self._target = (settings["HOST"], int(settings["PORT"] or usual_port))
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = set()
        self._trap = None
        self._is_sprung = threading.Event()
        self.settings = {"HOST": "127.0.0.1", "PORT": self._listener.getsockname()[1]}
        if connection.vendor == "postgresql":  # statements must be readable
            self.settings["OPTIONS"] = {"sslmode": "disable"}
        threading.Thread(target=self._accept, daemon=True).start()

    def drop_connections(self):
        self._hang_up(*self._sockets)

    @contextmanager
    def losing_answer_to_commit(self, after=b""):
        """The next commit that follows this text is carried out, and its client cut off."""
        self._is_sprung.clear()
        self._trap = (after,)
        yield
        assert self._is_sprung.wait(60), "no such commit came"

    def close(self):
        self._hang_up(self._listener, *self._sockets)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection(self._target)
                except OSError:
                    client.close()
                    continue
                self._sockets |= {client, server}
                for ends in ((client, server), (server, client)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, sink):
        armed = None
        with suppress(OSError):
            while data := source.recv(65536):
                if (trap := self._trap) and trap[0] in data:
                    armed = trap
                if data.rstrip(b"\0").lower().endswith(b"commit"):
                    if trap and armed is trap:
                        self._trap = None
                        self._hang_up(source)
                        self._is_sprung.set()
                    armed = None
                sink.sendall(data)
        self._hang_up(source, sink)
        self._sockets.discard(source)
        source.close()

    @staticmethod
    def _hang_up(*sockets):
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
