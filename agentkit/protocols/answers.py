"""Answers to an agent's questions, as a turn's input has them under `resume`."""

from typing import Any


def resume_of(answers: list[dict[str, Any]]) -> Any:
    """A lone answer is no list, so that a handler which knows nothing of lists can read it."""
    return answers if len(answers) > 1 else answers[0]


def answers_in(input: Any) -> list[dict[str, Any]]:
    """Any input will do, since it may have come by our own API."""
    resume = input.get("resume") if isinstance(input, dict) else None
    listed = resume if isinstance(resume, list) else [resume]
    return [each for each in listed if isinstance(each, dict) and isinstance(each.get("interrupt_id"), str)]


def values_in(input: Any) -> dict[str, Any]:
    """The answers' values, by their questions' ids."""
    return {each["interrupt_id"]: each["value"] for each in answers_in(input) if "value" in each}


def is_approval(question: object) -> bool:
    return isinstance(question, dict) and "tool_calls" in question
