"""The nginx configuration of configuration.md, in a real nginx."""

import httpx
import pytest

from tests.console import nginx
from tests.docs.pages import example
from tests.docs.running import call

UNDER_A_PREFIX = example("configuration.md", "map $request_uri")


@pytest.mark.slow
def test_a_session_with_a_slash_in_its_id_is_reached_under_the_prefix(serve, tmp_path, monkeypatch):
    site = UNDER_A_PREFIX.code.replace("{", "{{").replace("}", "}}").replace("/agents/shop", "{prefix}")
    site = site.replace(":8080", ":{port}").replace("http://127.0.0.1:8000", "{upstream}")
    monkeypatch.setattr(nginx, "CONFIG", nginx.CONFIG.partition("map $")[0] + site + "}}")
    server = serve(args=["--root-path", nginx.PREFIX], conversations=True, api_token="secret")
    address = nginx.behind_nginx(serve, server, tmp_path)

    with httpx.Client(base_url=address, headers={"Authorization": "Bearer secret"}, trust_env=False) as http:
        assert call(http, "hi", session_id="tickets/7").is_success
        assert http.get("/api/sessions/tickets%2F7", params={"limit": 1}).json()["session_id"] == "tickets/7"
        assert http.delete("/api/sessions/tickets%2F7").status_code == 204
