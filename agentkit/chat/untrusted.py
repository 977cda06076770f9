"""What an untrusted caller may put in a message. It lists what is allowed, since converters obey much else."""

from typing import Any

_TEXT = {"text": str}
_IMAGE = {"image_url": str | dict, "detail": str}
_PARTS: dict[str, dict[str, Any]] = {
    "text": _TEXT,
    "input_text": _TEXT,
    "image_url": _IMAGE,
    "input_image": _IMAGE,
    "file": {"file": dict},
    "input_file": {"file_data": str, "filename": str},
    "input_audio": {"input_audio": dict},
}
# A `file_id` is not among these: it would reach any file of the application's account with the provider.
_NESTED: dict[str, dict[str, Any]] = {
    "image_url": {"url": str, "detail": str},
    "file": {"file_data": str, "filename": str},
    "input_audio": {"data": str, "format": str},
}
_IMAGE_SCHEMES = ("https://", "http://", "data:")


class NotAllowed(ValueError):
    def __init__(self, place: str, rule: str = "this caller may not send it") -> None:
        super().__init__(f"{place[:200]}: {rule}")


def users_own(message: dict[str, Any], place: str) -> dict[str, Any]:
    """The message without its empty fields. Raises `NotAllowed` if it is anything but a user's words and files."""
    if message["role"] != "user":
        raise NotAllowed(f"{place}.role", f"this caller may send only user messages, not {message['role']} messages")
    fields = {name: value for name, value in message.items() if (name, value) != ("type", "message")}
    kept = _only(fields, {"role": str, "content": str | list, "id": str}, place)
    if isinstance(content := kept.setdefault("content", ""), list):
        kept["content"] = [_part(part, f"{place}.content.{index}") for index, part in enumerate(content)]
    return kept


def _part(part: Any, place: str) -> Any:
    if isinstance(part, str):
        return part
    kind = part.get("type") if isinstance(part, dict) else None
    if not isinstance(kind, str) or kind not in _PARTS:
        raise NotAllowed(place, "this caller may send only text, images, files and audio")
    kept = _only(part, {"type": str, **_PARTS[kind]}, place)
    for name in _NESTED.keys() & kept.keys():
        if isinstance(kept[name], dict):
            kept[name] = _only(kept[name], _NESTED[name], f"{place}.{name}")
    match kept.get("image_url"):
        case str(url) | {"url": str(url)} if not url[:8].lower().startswith(_IMAGE_SCHEMES):
            raise NotAllowed(f"{place}.image_url", "it must start with https://, http:// or data:")
    return kept


def _only(fields: dict[str, Any], allowed: dict[str, Any], place: str) -> dict[str, Any]:
    """Clients that dump a typed message send its unused fields too, as null or empty."""
    kept = {name: value for name, value in fields.items() if value not in (None, [], {})}
    for name, value in kept.items():
        if name not in allowed:
            raise NotAllowed(f"{place}.{name}")
        if not isinstance(value, allowed[name]):
            raise NotAllowed(f"{place}.{name}", "it has the wrong type")
    return kept
