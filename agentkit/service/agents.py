"""Which agents a caller may name."""

from agentkit.engine.roster import Roster
from agentkit.service.options import invalid
from agentkit.store.agents import ON_FINISH, WEBHOOK


def require_agent(roster: Roster, name: str, *, private_too: bool) -> None:
    """A private agent is refused in the same words as one that does not exist."""
    if not is_reachable(roster, name, private_too):
        names = sorted(
            each for each in {*roster.duties, *roster.live} if each and is_reachable(roster, each, private_too)
        )
        problem = f"there is none named {name!r}" if name else "name one, as the server has no handler of its own"
        raise invalid(f"agent: {problem}." + (f" The agents are {', '.join(names)}." if names else ""))


def is_reachable(roster: Roster, name: str, private_too: bool) -> bool:
    found = roster.find(name)
    return found is not None and (found.is_public or (private_too and name not in (ON_FINISH, WEBHOOK)))
