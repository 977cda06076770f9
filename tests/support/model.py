"""A loopback server of OpenAI's Chat Completions, whose model follows orders in the user's last message.

    call NAME {json}   a tool call; several on one line, joined by " & ", are made together
    say TEXT           the final answer; the default repeats the turn's tool results, or else the user's words
    stall NAME         hangs in the middle of the next reply, the first time that NAME is met; or see `faults`
    fail               answers 400
    poison             answers 400, to this request and to any other that has it in its history

    quirk NAME         behaves for the whole turn as some servers do: see `_with_quirks`; so does the header X-Quirks

Each line is one reply, apart from `stall` and `quirk`. The history tells which is due, so a replayed request is
answered alike. Every reply costs `USAGE`.
"""

import json
import re
import threading
import uuid
from concurrent.futures import Future
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from agentkit.chat import text_of

USAGE = {
    "prompt_tokens": 10,
    "completion_tokens": 5,
    "total_tokens": 15,
    "prompt_tokens_details": {"cached_tokens": 4},
    "completion_tokens_details": {"reasoning_tokens": 2},
}
THOUGHTS = ["Let me", " think"]


class Model:
    """A context manager. `requests` has each request's body, with its `path` and `token`."""

    def __init__(self):
        self.requests = []
        self.stalled = set()
        self.faults = {}
        """By a stall's name, what happens instead: a status, "silence", "cut" after a token, or a future of one.

        A list has one for each request.
        """
        self.closing = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "AGENTKIT_MODEL": "scripted",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "none",
            "OPENAI_AGENTS_DISABLE_TRACING": "1",
            "LANGSMITH_TRACING": "false",
            "MLFLOW_DISABLE_TELEMETRY": "true",
        }

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()

    def history(self, text):
        """The messages of the latest request in which the user said `text`."""
        histories = (request["messages"] for request in reversed(self.requests))
        return next(each for each in histories if any(text in text_of(one.get("content")) for one in each))


def _require_valid(messages):
    """OpenAI's rule: a message's tool calls are followed by their results, and by nothing else until then."""
    due = set()
    for message in [*messages, {"role": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in due:
                raise ValueError("A tool message answers no tool call.")
            due.remove(message["tool_call_id"])
        elif due:
            raise ValueError("A tool call has no result.")
        else:
            due = {call["id"] for call in message.get("tool_calls") or ()}


def _require_well_formed(message):
    """Arguments must be JSON, since llama.cpp and vLLM parse them to fill their chat templates."""
    parts = message["content"] if message["role"] == "assistant" and isinstance(message.get("content"), list) else []
    if not all(isinstance(part, dict) and part.get("type") in ("text", "refusal") for part in parts):
        raise ValueError("An assistant's content must be text parts.")
    for call in message.get("tool_calls") or ():
        if not (call["id"] and isinstance(json.loads(call["function"]["arguments"]), dict)):
            raise ValueError("A tool call needs an id, and an object as its arguments.")


def _reply_to(messages):
    """The assistant's message, and the name of a stall in it."""
    _require_valid(messages)
    for message in messages:
        _require_well_formed(message)
    if any("poison" in text_of(message.get("content")).splitlines() for message in messages):
        raise ValueError("The model cannot take this input.")
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    said, turn = text_of(messages[start]["content"]), messages[start + 1 :]
    orders = re.findall(r"(?m)^(?:stall (\S+)\n?)?(?:(call .*|say .*|fail)$|\Z)", said + "\n")
    stall, order = orders[min(sum(message["role"] == "assistant" for message in turn), len(orders) - 1)]
    if order == "fail":
        raise ValueError("The model was told to fail.")
    if order.startswith("call "):
        calls = [part.removeprefix("call ").partition(" ") for part in order.split(" & ")]
        functions = [{"name": name, "arguments": arguments or "{}"} for name, _, arguments in calls]
        made = [{"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": each} for each in functions]
        return {"role": "assistant", "content": None, "tool_calls": made}, stall
    results = [text_of(message["content"]) for message in turn if message["role"] == "tool"]
    default = f"The tools said: {' | '.join(results)}" if results else f"You said: {said}"
    return {"role": "assistant", "content": order.removeprefix("say ") or default}, stall


def _deltas(message):
    for word in re.findall(r"\s*\S+", message["content"] or ""):
        yield {"role": "assistant", "content": word}
    for index, call in enumerate(message.get("tool_calls", ())):
        function = call["function"]
        yield {"role": "assistant", "tool_calls": [{"index": index, **call, "function": {**function, "arguments": ""}}]}
        yield {"tool_calls": [{"index": index, "function": {"arguments": function["arguments"]}}]}


def _with_quirks(deltas, quirks):
    """Tool calls are all named alike, or not at all; or reasoning comes first, in one of its four shapes.

    Or an emoji comes first, as its two halves in UTF-16.
    """
    if "split-emoji" in quirks:
        yield from ({"role": "assistant", "content": half} for half in ("\ud83d", "\ude00"))
    for thought in THOUGHTS:
        shapes = {
            "reasoning-parts": {
                "content": [{"type": "reasoning", "summary": [{"type": "summary_text", "text": thought}]}]
            },
            "thinking-parts": {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": thought}]}]},
            "reasoning_content": {"reasoning_content": thought},
            "reasoning": {"reasoning": thought},
        }
        yield from ({"role": "assistant", **shapes[name]} for name in quirks & shapes.keys())
    for delta in deltas:
        for call in delta.get("tool_calls", ()):
            if "id" in call and quirks & {"same-ids", "no-ids"}:
                call["id"] = "lookup:0" if "same-ids" in quirks else None
        is_listed = "thinking-parts" in quirks and "content" in delta
        yield {**delta, "content": [{"type": "text", "text": delta["content"]}]} if is_listed else delta


def _with_reasoning_parts(message):
    """A whole reply of Databricks' reasoning models (its documentation, "Query reasoning models")."""
    reasoning = {"type": "reasoning", "summary": [{"type": "summary_text", "text": "".join(THOUGHTS)}]}
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    return {**message, "content": [reasoning, *text]}


def _quirks_in(messages):
    said = next(text_of(message["content"]) for message in reversed(messages) if message["role"] == "user")
    return set(re.findall(r"(?m)^quirk (\S+)$", said))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        model = self.server.model
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        model.requests.append({**request, "path": self.path, "token": token})
        try:
            message, stall = _reply_to(request["messages"])
        except ValueError as error:
            return self._send(400, {"error": {"message": str(error), "type": "invalid_request_error"}})
        fault = None if stall in model.stalled else model.faults.get(stall)
        if isinstance(faults := model.faults.get(stall), list) and faults:
            model.stalled.discard(stall)
            fault = faults.pop(0)
        if isinstance(fault, Future):
            model.stalled.add(stall)
            fault = fault.result(30)
        if fault not in (None, "cut"):
            model.stalled.add(stall)
            return model.closing.wait() if fault == "silence" else self._send(fault, {"error": {"message": "Not now."}})
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 0, "model": request["model"]}
        end = {"index": 0, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        quirks = _quirks_in(request["messages"]) | set(self.headers.get("X-Quirks", "").split())
        if not request.get("stream"):
            message = _with_reasoning_parts(message) if "reasoning-parts" in quirks else message
            whole = {"object": "chat.completion", "choices": [{**end, "message": message}], "usage": USAGE}
            return self._send(200, {**head, **whole})
        head["object"] = "chat.completion.chunk"
        deltas = _with_quirks(_deltas(message), quirks)
        self._start(200, "text/event-stream", length=10**6 if fault else None)
        for choice in [*({"index": 0, "delta": delta} for delta in deltas), {**end, "delta": {}}]:
            chunk = {**head, "choices": [choice], **({"usage": USAGE} if "running-usage" in quirks else {})}
            self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            if stall and stall not in model.stalled:
                model.stalled.add(stall)
                return fault or model.closing.wait()
        if (request.get("stream_options") or {}).get("include_usage"):
            self.wfile.write(f"data: {json.dumps({**head, 'choices': [], 'usage': USAGE})}\n\n".encode())
        return self.wfile.write(b"data: [DONE]\n\n")

    def _start(self, status, media_type, length=None):
        self.send_response_only(status)
        self.send_header("Content-Type", media_type)
        self.send_header("X-Should-Retry", "false")  # or OpenAI's client would hide a fault from the agent
        if length:
            self.send_header("Content-Length", str(length))
        self.end_headers()

    def _send(self, status, body):
        self._start(status, "application/json")
        self.wfile.write(json.dumps(body).encode())
