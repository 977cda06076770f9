"""Reads what format 1 stored with LangGraph's Postgres checkpointer. Values stay serialized until a graph asks."""

import json
from collections.abc import Iterable

from agentkit.langgraph.archive import Archive, Place, Saved, TaskWrites
from agentkit.langgraph.packing import Value
from agentkit.langgraph.saver import TURN, Saver
from agentkit.store.memory import Format1Checkpoint


def convert(checkpoints: Iterable[Format1Checkpoint]) -> Archive:
    archive = Archive()
    for old in sorted(checkpoints, key=lambda each: each.id):
        place, metadata = Place("", old.namespace), json.loads(old.metadata)
        rest = json.loads(old.checkpoint, parse_int=_number)
        channels = {name: _serialized(value) for name, value in rest.pop("channel_values", {}).items()}
        channels.update((name, Value(type, data)) for name, type, data in old.blobs)
        versions = rest.pop("channel_versions")
        saved = Saved(
            place=place,
            id=old.id,
            parent=old.parent,
            turn=metadata.get(TURN),
            outer=metadata.get("parents") or {},
            deltas=list(metadata.get("counters_since_delta_snapshot", ())),
            versions=versions,
            channels={name: archive.values.pack_serialized(value) for name, value in channels.items()},
            rest=_serialized(rest),
            metadata=_serialized(metadata),
        )
        archive.add(saved)
        tasks: dict[str, TaskWrites] = {}
        for task, path, index, channel, type, data in old.writes:
            writes = tasks.setdefault(task, TaskWrites(place, old.id, task, path, {})).writes
            writes[index] = channel, archive.values.pack_serialized(Value(type, data))
        for each in tasks.values():
            archive.add(each)
    return archive


def _number(digits: str) -> int | float:
    """`jsonb` spells a large float as an integer, which the serializer would refuse."""
    return int(digits) if -(2**63) <= int(digits) < 2**64 else float(digits)


def _serialized(value: object) -> Value:
    return Value(*Saver.serde.dumps_typed(value))
