// Holds a conversation through Vercel's AI SDK. tests/responses/clients describes the steps and the replies.
import { createOpenAI } from "@ai-sdk/openai";
import { convertToModelMessages, generateText, readUIMessageStream, streamText } from "ai";

export default async function converse({ url, steps, stream, memory }) {
  const model = createOpenAI({ baseURL: url, apiKey: "none" })("agent");

  /** Returns the call's last step. With `show`, a stream is read as the messages of a user interface. */
  async function respond(request, show) {
    if (!stream) return { ...(await generateText(request)).steps.at(-1), streamed: null };
    let streamed = "";
    const onChunk = ({ chunk }) => (streamed += chunk.type === "text-delta" ? chunk.text : "");
    const result = streamText({ ...request, onChunk });
    await show?.(result.toUIMessageStream());
    for await (const part of result.fullStream) if (part.type === "error") throw part.error;
    return { ...(await result.steps).at(-1), streamed };
  }

  const partsOf = (result, type) => result.content.filter((part) => part.type === type);

  /** A program that keeps the model's messages, or else only the id of the last response. */
  function program() {
    let history = [];
    let previous;
    return async (step) => {
      const answer = ({ approvalId }, index) => ({
        type: "tool-approval-response",
        approvalId,
        approved: step[index],
        providerExecuted: true,
      });
      const isAnswer = Array.isArray(step);
      // The SDK takes an answer only after the message that asked for it.
      if (memory === "previous") history = isAnswer ? [...previous.response.messages] : [];
      const content = isAnswer ? partsOf(previous, "tool-approval-request").map(answer) : step;
      history.push({ role: isAnswer ? "tool" : "user", content });
      const openai = memory === "previous" ? { previousResponseId: previous?.providerMetadata.openai.responseId } : {};
      previous = await respond({ model, messages: history, providerOptions: { openai } });
      history.push(...previous.response.messages);
      return previous;
    };
  }

  /** The route behind `useChat`, which is sent every message that the page shows. */
  function page() {
    const shown = [];
    return async (step) => {
      const continued = Array.isArray(step) ? shown.at(-1) : undefined;
      if (!continued) shown.push({ role: "user", parts: [{ type: "text", text: step }] });
      const open = continued?.parts.filter((part) => part.state === "approval-requested") ?? [];
      for (const [index, part] of open.entries()) {
        Object.assign(part, { state: "approval-responded", approval: { ...part.approval, approved: step[index] } });
      }
      const messages = await convertToModelMessages(shown);
      const place = continued ? shown.length - 1 : shown.length;
      return respond({ model, messages }, async (stream) => {
        for await (const message of readUIMessageStream({ stream, message: continued, terminateOnError: true })) {
          shown[place] = message;
        }
      });
    };
  }

  const take = memory === "page" ? page() : program();
  const nameOf = ({ toolName }) => toolName.replace(/^mcp\./, "");
  const replies = [];
  for (const step of steps) {
    const result = await take(step);
    for (const { error } of partsOf(result, "tool-error")) throw error;
    replies.push({
      text: partsOf(result, "text").map(({ text }) => text).join(""),
      streamed: result.streamed,
      ran: partsOf(result, "tool-result").map((part) => [nameOf(part), part.output.output]),
      asked: partsOf(result, "tool-approval-request").map(({ toolCall }) => [nameOf(toolCall), toolCall.input]),
    });
  }
  return replies;
}
