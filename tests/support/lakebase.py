"""Lakebase's routes for the stand-in workspace, in front of a real Postgres that insists on TLS."""

import os
import secrets
import subprocess
import threading
from contextlib import contextmanager
from datetime import datetime, timedelta, timezone
from urllib.parse import quote

from agentkit.cli.dev.cluster import HOST, SUPERUSER
from tests.support.ports import free_port
from tests.support.postgres import Postgres, connect, server_binaries
from tests.support.quick_postgres import cheap_verifier
from tests.support.workspace import Refusal, page

DOMAIN = "database.us-west-2.cloud.databricks.com"
DATABASE = "databricks_postgres"
LOOPBACK_ONLY = {"PGHOSTADDR": HOST}
"""With this in the environment, libpq looks up no host's name."""

_API = "/api/2.0/postgres"


@contextmanager
def tls_postgres(directory):
    cluster = Postgres(directory, server_binaries(), free_port())
    cluster.init(durable=False)
    data = directory / "data"
    key, certificate = data / "server.key", data / "server.crt"
    request = ["openssl", "req", "-x509", "-nodes", "-subj", "/CN=stand-in"]
    request += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]  # far quicker to make and to use than RSA
    subprocess.run([*request, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    for path in (key, certificate):
        path.chmod(0o600)
        os.chown(path, data.stat().st_uid, data.stat().st_gid)
    (data / "pg_hba.conf").write_text(f"hostssl all all {HOST}/32 scram-sha-256\n")
    with (data / "postgresql.conf").open("a") as file:
        file.write("ssl = on\n")
    try:
        cluster.start(fsync="off")
        cluster.execute(f"alter role {{}} password '{cheap_verifier(cluster.password)}'", SUPERUSER)
        yield cluster
    finally:
        cluster.crash()


class Lakebase:
    """Every endpoint leads to `postgres`, where `databricks_postgres` starts empty.

    A role has one password, so everyone who signs in as that role is given the same token until `rotate()`.
    `resources` holds projects, branches, endpoints and databases by their full names, as the API shows them.
    """

    def __init__(self, workspace, postgres):
        self.postgres = postgres
        self.resources = {}
        self.instances = []
        self.lifetime = 3600
        self.tokens = {}  # by role
        self.minted = []  # the endpoint or instance that each token was asked for
        self._lock = threading.Lock()
        postgres.execute("drop database if exists {} with (force)", DATABASE)
        postgres.execute("create database {}", DATABASE)
        workspace.route("GET", f"{_API}/(projects/.+)", lambda _, name: self.get(name))
        workspace.route("GET", f"{_API}/()(projects)", self._list)
        workspace.route("GET", f"{_API}/(projects/.+)/(branches|endpoints|databases)", self._list)
        workspace.route("POST", f"{_API}/credentials", self.mint_for_endpoint)
        workspace.route("GET", "/api/2.0/database/instances", lambda c: page(c, "database_instances", self.instances))
        workspace.route("POST", "/api/2.0/database/credentials", self._mint_for_instance)

    def add_project(self, id, branch="production"):
        """A project as it is created, with a branch, a database and an endpoint. Returns the endpoint's host."""
        project = f"projects/{id}"
        self._add(project, default_branch=f"{project}/branches/{branch}")
        return self.add_endpoint(self.add_branch(project, branch, default=True), "primary")

    def add_branch(self, project, id, default=False):
        branch = f"{project}/branches/{id}"
        self._add(branch, default=default, current_state="READY")
        self._add(f"{branch}/databases/databricks-postgres", postgres_database=DATABASE)
        return branch

    def add_endpoint(self, branch, id, read_only=False):
        """Returns its host."""
        label = f"ep-{secrets.token_hex(4)}"
        host, pooled = f"{label}.{DOMAIN}", f"{label}-pooler.{DOMAIN}"
        if read_only:
            kind, hosts = "READ_ONLY", {"read_only_host": host, "read_only_pooled_host": pooled}
        else:
            kind, hosts = "READ_WRITE", {"read_only_host": f"{label}-ro.{DOMAIN}", "read_write_pooled_host": pooled}
        status = {"endpoint_type": f"ENDPOINT_TYPE_{kind}", "current_state": "ACTIVE", "hosts": {"host": host, **hosts}}
        self._add(f"{branch}/endpoints/{id}", **status)
        return host

    def add_instance(self, name):
        """A database of the older kind. Returns its host."""
        id = secrets.token_hex(4)
        hosts = {"read_write_dns": f"instance-{id}.{DOMAIN}", "read_only_dns": f"instance-ro-{id}.{DOMAIN}"}
        self.instances.append({"name": name, **hosts})
        return hosts["read_write_dns"]

    def get(self, name):
        if name not in self.resources:
            raise Refusal(404, "NOT_FOUND", f"{name} was not found.")
        return self.resources[name]

    def url(self, host, user="first@example.com"):
        """Without a password, and with the address, so that the host's name is never looked up."""
        return f"postgresql://{quote(user)}@{host}:{self.postgres.port}/{DATABASE}?hostaddr={HOST}"

    def app_environment(self, host, client_id):
        """What Databricks Apps sets for a Postgres resource."""
        place = {"PGHOST": host, "PGPORT": str(self.postgres.port), "PGDATABASE": DATABASE}
        return {**place, "PGUSER": client_id, "PGSSLMODE": "require", **LOOPBACK_ONLY}

    def administer(self):
        """The superuser's connection to `databricks_postgres`."""
        return connect(self.postgres.url(DATABASE))

    def token_of(self, role):
        """The role's password. A new role may connect and create, like an app's service principal."""
        with self._lock:
            if role not in self.tokens:
                with self.administer() as db:
                    known = db.execute("select 1 from pg_roles where rolname = %s", [role]).fetchone()
                if not known:
                    self.postgres.execute("create role {} login", role)
                self.postgres.execute("grant create on database {} to {}", DATABASE, role)
                self._renew(role)
            return self.tokens[role]

    def rotate(self):
        """Makes every token minted so far useless for new connections."""
        with self._lock:
            for role in self.tokens:
                self._renew(role)

    def kill_connections(self):
        """Returns how many there were."""
        query = "select pg_terminate_backend(pid) from pg_stat_activity where datname = %s and usename <> %s"
        with self.administer() as db:
            return db.execute(query, [DATABASE, SUPERUSER]).rowcount

    def mint_for_endpoint(self, call):
        token, expiry = self._mint(call, self.get(call.json["endpoint"])["name"])
        return {"token": token, "expire_time": expiry}

    def _mint_for_instance(self, call):
        [name] = call.json["instance_names"]
        if not any(instance["name"] == name for instance in self.instances):
            raise Refusal(404, "NOT_FOUND", f"The instance {name} was not found.")
        token, expiry = self._mint(call, name)
        return {"token": token, "expiration_time": expiry}

    def _mint(self, call, name):
        self.minted.append(name)
        token = self.token_of(call.user)
        return token, f"{datetime.now(timezone.utc) + timedelta(seconds=self.lifetime):%Y-%m-%dT%H:%M:%S.%fZ}"

    def _renew(self, role):
        self.tokens[role] = token = f"lakebase-{secrets.token_hex(16)}"
        self.postgres.execute(f"alter role {{}} password '{cheap_verifier(token)}'", role)

    def _add(self, name, **status):
        self.resources[name] = {"name": name, "parent": "/".join(name.split("/")[:-2]), "status": status}

    def _list(self, call, parent, kind):
        if parent:
            self.get(parent)
        folder = f"{parent}/{kind}".lstrip("/")
        return page(call, kind, [each for name, each in self.resources.items() if name.rpartition("/")[0] == folder])
