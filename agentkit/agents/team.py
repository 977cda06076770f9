"""All that an application has declared, and what a process with given settings makes of it."""

import inspect
import logging
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentkit.agents.agent import Agent, Handler
from agentkit.agents.notices import on_finish_agent
from agentkit.context import InvocationContext
from agentkit.engine.roster import Roster
from agentkit.engine.running.attempt import Attempt
from agentkit.errors import AgentError, SetupError
from agentkit.retry import Retry
from agentkit.service.options import first_problem
from agentkit.service.schedules import ScheduleOptions
from agentkit.settings import Settings
from agentkit.store.agents import AGENT_NAME, DEFAULT, ON_FINISH, Duty, stored_name
from agentkit.store.schedules import Definition
from agentkit.store.values import storable_text
from agentkit.telemetry import spans

log = logging.getLogger("agentkit")


class Team:
    def __init__(self, retry: Retry | None) -> None:
        self.own = Agent("", retry=retry)
        self.built_in: dict[str, Agent] = {}
        """Every process with slots runs these, whatever its `agents` setting."""
        self._declared = {"": self.own}
        self._schedules: dict[str, Definition] = {}

    def add(self, agent: Agent) -> Agent:
        if not (isinstance(agent.name, str) and AGENT_NAME.fullmatch(agent.name)):
            raise ValueError(f"an agent's name is up to 64 letters, digits, - and _, not {agent.name!r:.80}")
        if agent.name == DEFAULT:
            raise ValueError(f"the name {DEFAULT!r} stands for the application's own handlers; use @app.invoke")
        if agent.name in self._declared:
            raise ValueError(f"This server already has an agent named {agent.name!r}.")
        self._declared[agent.name] = agent
        return agent

    def add_on_finish(self, handler: Handler) -> None:
        if ON_FINISH in self.built_in:
            raise ValueError("This server already has its on_finish handler.")
        self.built_in[ON_FINISH] = on_finish_agent(handler)

    def add_schedule(self, name: str, fields: dict[str, Any]) -> None:
        try:
            definition = ScheduleOptions.model_validate(fields).definition_in_code(name)
        except (ValidationError, AgentError) as error:
            problem = error.message if isinstance(error, AgentError) else first_problem(error)
            raise SetupError(f"The schedule {name!r:.200} is refused. {problem.rstrip('.')}.") from None
        if name in self._schedules:
            raise SetupError(f"This server already has a schedule named {name!r}.")
        self._schedules[name] = definition

    def check(self, settings: Settings, *, needs_credential: bool) -> None:
        agents = self._in_use()
        for agent in agents.values():
            _check_handlers(agent)
        names = ", ".join(name or DEFAULT for name in agents)
        for name in settings.agents or ():
            if stored_name(name) not in agents:
                raise SetupError(f"The setting agents (AGENTKIT_AGENTS) names {name!r}, but the agents are {names}.")
        for schedule in self._schedules.values():
            if (schedule.agent or "") not in agents:
                wanted = schedule.agent or DEFAULT
                raise SetupError(f"The schedule {schedule.name!r} is for {wanted!r}, but the agents are {names}.")
        left_out = [duty.agent or DEFAULT for duty in self._duties(settings) if duty.is_public and not duty.runs]
        if needs_credential and left_out:
            raise SetupError(
                "agent.toml asks for user authorization, so an invocation can run only in the process that accepted "
                f"it. Add {', '.join(left_out)} to the setting agents (AGENTKIT_AGENTS)."
            )

    def warn_of_limits(self) -> None:
        for name, agent in self._in_use().items():
            if "recover" not in agent._handlers:
                lack = f"The agent {name!r} has no recover handler" if name else "There is no @app.recover handler"
                log.warning("%s, so an invocation cut short by a crash or a deploy fails.", lack)

    def roster(self, settings: Settings) -> Roster:
        agents = {**self._in_use(), **self.built_in}
        retries = {name: agent._retry for name, agent in agents.items() if agent._retry}
        return Roster(self._duties(settings), retries, self._schedules.values())

    def name_application(self) -> str:
        """Such as shop/runtime/main.py:invoke. It is the same for all replicas, also after the code is edited."""
        handler = next(iter(self._in_use().values()))._handlers["invoke"]
        named = handler if hasattr(handler, "__qualname__") else type(handler)
        path = Path(getattr(sys.modules.get(named.__module__), "__file__", None) or named.__module__).absolute()
        depth = named.__module__.count(".") + (path.name == "__init__.py")
        return storable_text(f"{'/'.join(path.parts[-depth - 2 :])}:{named.__qualname__}")

    def summary_of(self, name: str) -> str:
        """The first paragraph of the invoke handler's docstring. It is empty for an agent of another release."""
        handler = self._declared[name]._handlers.get("invoke") if name in self._declared else None
        while isinstance(handler, partial):  # whose own docstring is Python's
            handler = handler.func
        text = inspect.cleandoc(handler.__doc__ or "") if handler else ""
        return " ".join(text.partition("\n\n")[0].split())

    async def run(self, input: Any, attempt: Attempt) -> Any:
        context, claim = InvocationContext(attempt), attempt.claim
        handler = (self._declared.get(claim.agent) or self.built_in[claim.agent])._handler_for(context)
        if claim.session_id and type(input) is dict and input.get("resume"):
            from agentkit.chat.questions import answering_once  # a server without chats loads none of their code

            handler = partial(answering_once, handler)
        if not spans.provider():
            return await handler(input, context)
        with spans.span(f"attempt {claim.agent or attempt.settings.name}", _attributes(context), claim.trace or {}):
            return await handler(input, context)

    def _in_use(self) -> dict[str, Agent]:
        """An application with named agents needs no handlers of its own."""
        has_own = self.own._handlers or len(self._declared) == 1
        return {name: agent for name, agent in self._declared.items() if name or has_own}

    def _duties(self, settings: Settings) -> list[Duty]:
        has_slots = settings.concurrency > 0
        chosen = self._declared if settings.agents is None else set(map(stored_name, settings.agents))
        duties = [agent._duty(runs=has_slots and name in chosen) for name, agent in self._in_use().items()]
        if not duties[0].agent:
            duties[0] = replace(
                duties[0], max_active=settings.max_active, max_active_per_owner=settings.max_active_per_owner
            )
        return duties + [agent._duty(runs=has_slots) for agent in self.built_in.values()]


def _check_handlers(agent: Agent) -> None:
    whose, decorator = (f"The agent {agent.name!r}", "its ") if agent.name else ("The server", "@app")
    if "invoke" not in agent._handlers:
        raise SetupError(f"{whose} has no invoke handler. Decorate an async function with {decorator}.invoke.")
    if agent._retry and "recover" not in agent._handlers:
        lack = f"the agent {agent.name!r} has none" if agent.name else "there is none"
        raise SetupError(f"A retry runs the recover handler, and {lack}. Add {decorator}.recover to a handler.")


def _attributes(context: InvocationContext) -> dict[str, Any]:
    attributes = {
        "agentkit.invocation_id": context.invocation_id,
        "agentkit.attempt": context.attempt,
        "agentkit.agent": context.agent,
        "agentkit.session_id": context.session_id,
        "agentkit.recovery_reason": context.recovery_reason,
    }
    return {name: value for name, value in attributes.items() if value is not None}
