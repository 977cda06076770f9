"""Arguments as people type them."""

import os
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import get_args
from uuid import UUID

import click

from agentkit.store.agents import AGENT_NAME, ON_FINISH, WEBHOOK, stored_name
from agentkit.store.records import OnBusy
from agentkit.store.values import is_storable_text

OWNERS_NAMED = 10

_DAY = 24 * 3600
_UNITS = {
    name: seconds
    for names, seconds in {
        "s sec secs second seconds": 1,
        "m min mins minute minutes": 60,
        "h hr hrs hour hours": 3600,
        "d day days": _DAY,
        "w wk wks week weeks": 7 * _DAY,
        "mo mon mons month months": 30 * _DAY,
        "y yr yrs year years": 365 * _DAY,
    }.items()
    for name in names.split()
}
_AMOUNT = re.compile(r"(\d+(?:\.\d+)?)\s*([a-z]+)[\s,]*(?:and\s+)?")
_LONGEST = 1000 * 365 * _DAY
_LONGEST_KEY = 64
_LONGEST_OWNER = 512
_LONGEST_SIGNAL_NAME = 512

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
on_busy_option = click.option(
    "--on-busy",
    type=click.Choice(get_args(OnBusy), case_sensitive=False),
    default="enqueue",
    show_default=True,
    help="What to do if the session has unfinished work.",
)


def duration(typed: str) -> timedelta:
    """Stricter than Postgres, which reads 30 as seconds and "7 days ago" as the future."""
    if re.search(r"\d\s*M(?![A-Za-z])", typed):
        raise click.BadParameter("M could mean minutes or months. Write min or mo.")
    words = typed.lower().strip().removesuffix(" ago")
    amounts = _AMOUNT.findall(words)
    if not amounts or _AMOUNT.sub("", words) or any(unit not in _UNITS for _, unit in amounts):
        raise click.BadParameter(f'{typed!r} is not a number with a unit, such as 30d, 12h or "7 days".')
    seconds = sum(float(number) * _UNITS[unit] for number, unit in amounts)
    if seconds > _LONGEST:
        raise click.BadParameter("it must be at most 1000 years.")
    return timedelta(seconds=seconds)


def invocation_id(typed: str) -> UUID:
    return _uuid(typed, "invocations")


def memory_id(typed: str) -> UUID:
    return _uuid(typed, "memories")


def _uuid(typed: str, group: str) -> UUID:
    try:
        return UUID(typed.strip().strip('"'))
    except ValueError:
        raise click.BadParameter(f"{typed!r} is not a UUID. `agentkit {group} list` shows the ids.") from None


def text(typed: str) -> str:
    if not is_storable_text(typed):
        raise click.BadParameter("it is not UTF-8 text.")
    return typed


def owner(typed: str) -> str:
    if len(text(typed).encode()) > _LONGEST_OWNER:
        raise click.BadParameter(f"it must have at most {_LONGEST_OWNER} bytes.")
    return typed


def only_owner(owners: Sequence[str]) -> str:
    """Of those who have used an id. More than `OWNERS_NAMED` are shown as dots."""
    if len(owners) > 1:
        named = [repr(each) for each in owners[:OWNERS_NAMED]] + ["..."] * (len(owners) > OWNERS_NAMED)
        raise click.ClickException(f"Several owners have used that id: {', '.join(named)}. Choose one with --owner.")
    return owners[0]


def agent(typed: str) -> str:
    """Empty for the application's own handlers."""
    if not AGENT_NAME.fullmatch(name := typed.strip()):
        raise click.BadParameter(f"{typed!r} is not an agent's name. `agentkit agents` shows them.")
    return stored_name(name)


def any_agent(typed: str) -> str:
    return typed.strip() if typed.strip() in (ON_FINISH, WEBHOOK) else agent(typed)


def signal_name(typed: str) -> str:
    if not 1 <= len(text(typed)) <= _LONGEST_SIGNAL_NAME:
        raise click.BadParameter(f"it must have 1 to {_LONGEST_SIGNAL_NAME} characters.")
    return typed


def tag(typed: str) -> str:
    if ":" not in text(typed)[1 : _LONGEST_KEY + 1]:
        raise click.BadParameter(f"{typed!r} is not key:value, with a key of 1 to {_LONGEST_KEY} characters.")
    return typed


def _use_profile(context: click.Context, parameter: click.Parameter, profile: str | None) -> None:
    if profile:
        os.environ["DATABRICKS_CONFIG_PROFILE"] = profile  # where the SDK looks, in child processes too


profile_option = click.option(
    "--profile", callback=_use_profile, expose_value=False, help="The Databricks profile to sign in with."
)
