"""`agentkit invoke`."""

import json
import re
import sys
from typing import TYPE_CHECKING

import click

from agentkit.cli import parameters, payloads, terminal
from agentkit.cli.printer import Printer
from agentkit.databricks.workspace import workspace_client
from agentkit.settings import Settings
from agentkit.store.records import OnBusy

if TYPE_CHECKING:
    from agentkit.client import Client, Stream
    from agentkit.client.requests import Options

_LOOPBACK = r"(localhost|127\.0\.0\.1|\[::1\]):\d+(/|$)"


@click.command()
@click.argument("input", metavar="TEXT_OR_JSON")
@click.option("--url", default="http://127.0.0.1:8000", show_default=True, help="The server to call.")
@click.option("--session", type=parameters.text, help="Run it as the next turn of this session.")
@parameters.on_busy_option
@click.option("--agent", type=parameters.agent, help="Call this agent, and not the application's own handlers.")
@click.option("--run-at", metavar="TIME", help="Start no sooner than this, such as 2030-01-31T07:00+01:00.")
@click.option("--webhook", metavar="URL", help="Have the invocation posted there once it has ended.")
@click.option("--background", is_flag=True, help="Print the invocation's id, and do not wait.")
@click.option("--operator", is_flag=True, help="Call as an operator, with the operator_token setting.")
@click.option("--owner", type=parameters.owner, help="Act for this owner, which only an operator may.")
@click.option("--profile", help="Sign in with this Databricks profile, to call a deployed app.")
@parameters.json_option
def invoke(
    input: str,
    url: str,
    session: str | None,
    on_busy: OnBusy,
    agent: str | None,
    run_at: str | None,
    webhook: str | None,
    background: bool,
    operator: bool,
    owner: str | None,
    profile: str | None,
    as_json: bool,
) -> None:
    """Call a server, and show its events as they come. - reads the input from stdin."""
    if on_busy != "enqueue" and session is None:
        raise click.UsageError(f"--on-busy {on_busy} needs --session: only a session can be busy.")
    value = payloads.read(input, "The input")
    options: Options = {
        "session_id": session,
        "on_busy": on_busy,
        "agent": agent or None,
        "run_at": run_at,
        "webhook": webhook,
    }
    with _client(url, profile, operator or owner is not None, owner) as client:
        if background:
            accepted = client.submit(value, **options)
            terminal.write(json.dumps({"id": accepted.id, "status": accepted.status}) if as_json else accepted.id)
        else:
            _show(client.stream(value, **options), as_json)


def _client(url: str, profile: str | None, as_operator: bool, owner: str | None) -> "Client":
    from agentkit.client import Client

    # Any other bare address is refused: guessing http:// could send the token in the clear.
    url = re.sub(rf"^(?={_LOOPBACK})", "http://", url.strip())
    try:
        if profile is None:
            return Client(url, token=_token(as_operator), owner=owner)
        if not re.match(rf"https://|http://{_LOOPBACK}", url, re.IGNORECASE):
            raise ValueError("a profile's credentials are sent only to https:// addresses")
        from agentkit.databricks.http import WorkspaceAuth

        return Client(url, auth=WorkspaceAuth(workspace_client(profile)), owner=owner)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--url") from None


def _token(as_operator: bool) -> str | None:
    """The operator's is sent only when asked for, so that an ordinary call shows what an ordinary caller gets."""
    settings = Settings()
    token = settings.operator_token if as_operator else settings.api_token
    if as_operator and not token:
        raise click.UsageError("--operator and --owner need the server's operator_token, in AGENTKIT_OPERATOR_TOKEN.")
    return token.get_secret_value() if token else None


def _show(stream: "Stream", as_json: bool) -> None:
    printer = Printer()
    try:
        for event in stream:
            if as_json:
                terminal.write_event_json(stream.invocation_id, event.id, event.type, event.data)
                continue
            if event.id == 1 and sys.stderr.isatty():
                terminal.write(f"Invocation {stream.invocation_id}", err=True)
            printer.show(event.type, event.data)
    finally:
        printer.finish()
    if event.type == "run.cancelled":
        raise click.ClickException(f"The invocation {stream.invocation_id} was cancelled.")
    if event.type == "run.failed":
        error = event.data["error"]
        message = f"The invocation {stream.invocation_id} failed. {error['code']}: {error['message']}"
        raise click.ClickException(terminal.printable(message))
