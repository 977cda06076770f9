"""Content as frameworks and providers shape it, turned into the convention's: text, or Chat Completions' parts."""

import json
import re
from typing import Any

from pydantic_core import to_jsonable_python

Content = str | list[dict[str, Any]]

_TEXTS = ("text", "input_text", "output_text")
_REASONING = ("reasoning", "thinking", "reasoning_content", "redacted_thinking")
_TYPES_OF_RECORDS_TOO = ("text", "image", "file", "audio", "video")
_PART_FIELDS = {
    *("type", "id", "index", "text", "annotations", "citations", "cache_control", "extras", "meta", "_meta"),
    *("url", "image_url", "source", "source_type", "data", "base64", "detail", "filename", "file_id"),
    *("mime_type", "mimeType", "media_type"),
}
# The types under which providers put calls, the work of their own tools and their own state in a model's content.
_BOOKKEEPING = re.compile(
    r"^text$|tool|call|mcp|search|code_exec|executable|compaction|container|cache|guard|non_standard"
)


def content_of(value: Any) -> Content:
    """Text, unless it has an image, a file or audio. Whatever is none of these is kept as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    listed = value if isinstance(value, list) else [value]
    if not any(isinstance(each, dict) and whole_part_of(each) for each in listed):
        return as_json(value) if value != [] else ""
    parts = [whole_part_of(each) or {"type": "text", "text": as_json(each)} for each in listed]
    return "".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts


def whole_part_of(given: Any) -> dict[str, Any] | None:
    """None too for a record that has the `type` of a part, and fields of its own which a part would lose."""
    part = part_of(given)
    is_record = isinstance(given, dict) and given.get("type") in _TYPES_OF_RECORDS_TOO and given.keys() - _PART_FIELDS
    return None if is_record and part != given else part


def part_of(given: Any) -> dict[str, Any] | None:
    """None for anything but a part of OpenAI's two APIs, of LangChain, of Anthropic or of MCP."""
    match given:
        case str(text) | {"type": "refusal", "refusal": str(text)}:
            return {"type": "text", "text": text}
        case {"type": kind, "text": str(text)} if kind in _TEXTS:
            return {"type": "text", "text": text}
        case {"type": "image_url", "image_url": {"url": str()}} | {"type": "file", "file": dict()}:
            return dict(given)
        case {"type": "input_audio", "input_audio": {"data": str(), "format": str()}}:
            return dict(given)
        case {"type": "image" | "image_url" | "input_image"} if url := _url_of(given):
            return {"type": "image_url", "image_url": {"url": url, **_picked(given, "detail")}}
        case {"type": "image_generation_call", "result": str(data)}:
            return part_of({"type": "image", "data": data, "mime_type": f"image/{given.get('output_format') or 'png'}"})
        case {"type": "input_file"} if given.get("file_data") or given.get("file_id"):
            return {"type": "file", "file": _picked(given, "file_data", "file_id", "filename")}
        case {"type": "file" | "audio" | "video"} if (url := _url_of(given)).startswith("data:"):
            return {"type": "file", "file": {"file_data": url, **_picked(given, "filename")}}
    return None


def answer_in(content: Any) -> Content:
    """What a model's message says to the user: not its reasoning, nor its calls, nor its provider's bookkeeping."""
    if not isinstance(content, list):
        return content_of(content)
    return content_of([part_of(each) or each for each in content if not _is_internal(each)])


def reasoning_in(content: Any) -> str:
    return "".join(_words_in(each) for each in content if is_reasoning(each)) if isinstance(content, list) else ""


def is_reasoning(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _REASONING


def as_json(value: Any) -> str:
    return json.dumps(jsonable(value), ensure_ascii=False)


def jsonable(value: Any) -> Any:
    """What JSON has no form for becomes text, so that it cannot fail a turn."""
    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings")


def _is_internal(part: Any) -> bool:
    if not isinstance(part, dict) or part_of(part):
        return False
    return is_reasoning(part) or bool(_BOOKKEEPING.search(str(part.get("type"))))


def _words_in(value: Any) -> str:
    if isinstance(value, list):
        return "".join(map(_words_in, value))
    if isinstance(value, dict):
        return "".join(_words_in(value.get(name)) for name in ("text", "summary", "content", *_REASONING))
    return value if isinstance(value, str) else ""


def _url_of(part: dict[str, Any]) -> str:
    source = part["source"] if isinstance(part.get("source"), dict) else part
    media_type = source.get("mime_type") or source.get("mimeType") or source.get("media_type")
    if media_type and isinstance(data := source.get("base64") or source.get("data"), str):
        return f"data:{media_type};base64,{data}"
    return url if isinstance(url := source.get("url") or source.get("image_url"), str) else ""


def _picked(part: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: part[name] for name in names if part.get(name)}
