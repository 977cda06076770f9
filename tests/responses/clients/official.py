"""OpenAI's Python client."""

import openai

from tests.responses.clients import Reply, new_items


def converse(url, steps, stream, memory):
    replies, history, output, link = [], [], [], {}
    with openai.OpenAI(base_url=url, api_key="none", _strict_response_validation=True) as client:
        if memory == "conversation":
            link = {"conversation": client.conversations.create().id}
        for step in steps:
            input = [*history, *new_items(step, output)]
            response, streamed = _respond(client, stream, model="agent", input=input, **link)
            output = [item.to_dict() for item in response.output]
            replies.append(Reply.of(response.output_text, streamed, output))
            if memory == "history":
                history = input + response.output
            elif memory == "previous":
                link = {"previous_response_id": response.id}
    return replies


def _respond(client, stream, **request):
    if not stream:
        return client.responses.create(**request), None
    with client.responses.stream(**request) as events:
        streamed = "".join(event.delta for event in events if event.type == "response.output_text.delta")
        return events.get_final_response(), streamed
