// Holds a conversation through OpenAI's client. tests/responses/clients describes the steps and the replies.
import OpenAI from "openai";
import { toResponseInputItems } from "openai/lib/responses/ResponseInputItems";

export default async function converse({ url, steps, stream, memory }) {
  const client = new OpenAI({ baseURL: url, apiKey: "none" });
  const conversation = memory === "conversation" ? (await client.conversations.create()).id : undefined;

  async function respond(request) {
    if (!stream) return { response: await client.responses.create(request), streamed: null };
    let streamed = "";
    const events = client.responses.stream(request);
    events.on("response.output_text.delta", ({ delta }) => (streamed += delta));
    return { response: await events.finalResponse(), streamed };
  }

  const history = [];
  const replies = [];
  let previous;
  const itemsOf = (type) => previous.output.filter((item) => item.type === type);

  for (const step of steps) {
    const items = Array.isArray(step)
      ? itemsOf("mcp_approval_request").map(({ id }, index) => ({
          type: "mcp_approval_response",
          approval_request_id: id,
          approve: step[index],
        }))
      : [{ role: "user", content: step }];
    const { response, streamed } = await respond({
      model: "agent",
      input: memory === "history" ? [...history, ...items] : items,
      previous_response_id: memory === "previous" ? previous?.id : undefined,
      conversation,
    });
    previous = response;
    history.push(...items, ...toResponseInputItems(response.output));
    replies.push({
      text: response.output_text,
      streamed,
      ran: itemsOf("mcp_call").map(({ name, output }) => [name, output]),
      asked: itemsOf("mcp_approval_request").map((item) => [item.name, JSON.parse(item.arguments)]),
    });
  }
  return replies;
}
