"""A throwaway PostgreSQL on loopback, and databases in it that have the ledger's tables."""

import atexit
import glob
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import time
import uuid
from pathlib import Path

from support import EXAMPLES, PATIENCE_S

SCHEMA = (EXAMPLES / "ledger.sql").read_text()


def program(name):
    """Debian keeps the server's programs off PATH."""
    folders = sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"), reverse=True)
    path = os.pathsep.join([*map(os.path.dirname, folders), os.environ["PATH"]])
    found = shutil.which(name, path=path)
    if not found:
        raise RuntimeError(f"there is no {name}: install postgresql")
    return found


def children_of(pid):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                yield int(stat.parent.name)
        except OSError:
            pass  # it has just ended


class Postgres:
    def __init__(self):
        # Not in TMPDIR, which the server's user may be unable to enter.
        self.folder = Path(tempfile.mkdtemp(prefix="rmqretry-postgres.", dir="/tmp"))
        self.server = None
        atexit.register(self.remove)
        signal.signal(signal.SIGTERM, signal.default_int_handler)

        self.as_owner = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self.as_owner |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

        # The server can share the port with this socket, which keeps clients off it during a kill.
        self.holder = socket.socket()
        self.holder.bind(("127.0.0.1", 0))
        self.holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        for name in [name for name in os.environ if name.startswith("PG")]:
            del os.environ[name]
        port = str(self.holder.getsockname()[1])
        os.environ.update(PGHOST="127.0.0.1", PGPORT=port, PGUSER="tester")

        initdb = [program("initdb"), "--username=tester", "--auth=trust", "--encoding=UTF8"]
        subprocess.run([*initdb, "--locale=C", "--no-sync", "data"], check=True,
                       stdout=subprocess.DEVNULL, **self.as_owner)
        self.start()

    def start(self):
        """After a kill, a new server exits until the last of the old processes has gone."""
        command = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-k", ""]
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            if not self.server or self.server.poll() is not None:
                with open(self.folder / "log", "a") as log:
                    self.server = subprocess.Popen(command, stderr=log, **self.as_owner)
            if subprocess.run([program("pg_isready"), "-q", "-d", "postgres"]).returncode == 0:
                return
            time.sleep(0.1)
        raise RuntimeError("PostgreSQL did not start:\n" + (self.folder / "log").read_text())

    def kill(self):
        """While the server is stopped it neither starts nor reaps children, so their ids hold."""
        self.server.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.server.pid, os.WSTOPPED)
        for child in list(children_of(self.server.pid)):
            os.kill(child, signal.SIGKILL)
        self.server.kill()
        self.server.wait()

    def remove(self):
        if self.server:
            self.server.send_signal(signal.SIGQUIT)
            self.server.wait()
        shutil.rmtree(self.folder)


def psql(database):
    return [program("psql"), "-XqAt", "--set=ON_ERROR_STOP=1", database]


def run_sql(database, sql):
    return subprocess.run(psql(database), input=sql, stdout=subprocess.PIPE, encoding="utf-8",
                          check=True).stdout


class Database:
    def __init__(self, schema=SCHEMA):
        self.name = f"ledger_{uuid.uuid4().hex}"
        self.env = {"PGDATABASE": self.name}
        run_sql("postgres", f"CREATE DATABASE {self.name}")
        self.run(schema)

    def run(self, sql):
        """Returns the rows, as lists of texts."""
        return [line.split("|") for line in run_sql(self.name, sql).splitlines()]

    def count(self, rows):
        return int(self.run(f"SELECT count(*) FROM {rows}")[0][0])

    def balances(self):
        return {name: int(cents) for name, cents in self.run("SELECT name, cents FROM accounts")}

    def wait_for_payments(self, count):
        """The server does the waiting, which ends far sooner than another psql could start."""
        self.run(f"""SET statement_timeout = '{4 * PATIENCE_S}s';
            DO $$ BEGIN
                WHILE (SELECT count(*) FROM inbox) < {count} LOOP PERFORM pg_sleep(0.005); END LOOP;
            END $$""")

    def hold_commits(self):
        """Makes a commit of new payments wait, and returns the function that lets it through."""
        self.run("""
            CREATE OR REPLACE FUNCTION hold() RETURNS trigger AS $$
                BEGIN PERFORM pg_advisory_xact_lock_shared(7); RETURN NULL; END $$ LANGUAGE plpgsql;
            CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON inbox INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION hold()""")
        session = subprocess.Popen(psql(self.name), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        session.stdin.write(b"SELECT pg_advisory_lock(7);\n")
        session.stdin.flush()
        session.stdout.readline()
        return session.communicate

    def has_held_commit(self):
        return self.count(f"""pg_locks JOIN pg_database ON oid = database
                              WHERE datname = '{self.name}' AND objid = 7 AND NOT granted""")
