"""nginx as a reverse proxy that serves an application under a path prefix, and nothing outside it."""

import os
import shutil
import socket
from pathlib import Path

from tests.support.ports import free_port
from tests.support.servers import Server, Servers
from tests.support.waiting import wait_until

PREFIX = "/team/agent"
CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    # With a path of its own, proxy_pass would decode the slashes in a session's id.
    map $request_uri $after_prefix {{ ~^{prefix}(/.*) $1; }}
    server {{
        listen 127.0.0.1:{port};
        location / {{ return 404; }}
        location {prefix}/ {{ proxy_pass {upstream}$after_prefix; }}
    }}
}}
"""


def behind_nginx(servers: Servers, upstream: Server, folder: Path) -> str:
    """Returns the address that the application has there."""
    program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
    assert program, "nginx is not installed; scripts/test --all installs it"
    port, config = free_port(), folder / "nginx.conf"
    config.write_text(CONFIG.format(port=port, prefix=PREFIX, upstream=upstream.url))
    proxy = servers.start([program, "-p", str(folder), "-c", str(config), "-e", "stderr"], port, env={}, wait=False)
    wait_until(lambda: listens(port))
    return proxy.url + PREFIX


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
