// Keeps the chats of a test, and runs one line of JSON after another on them. It answers each with the chat's state.
import { createInterface } from "node:readline";
import { Chat } from "@ai-sdk/react";
import * as seven from "ai";
import * as six from "ai-6";

// @ai-sdk/react is tied to one version of ai, so version 6 gets the plainest state that its own class accepts.
class ChatOfSix extends six.AbstractChat {
  constructor({ messages = [], ...options }) {
    const state = {
      status: "ready",
      messages,
      pushMessage: (message) => state.messages.push(structuredClone(message)),
      popMessage: () => state.messages.pop(),
      replaceMessage: (index, message) => (state.messages[index] = structuredClone(message)),
      snapshot: structuredClone,
    };
    super({ ...options, state });
  }
}

const chats = new Map();

function open({ version, api, headers, ...options }) {
  const [sdk, Class] = version === 6 ? [six, ChatOfSix] : [seven, Chat];
  const chat = new Class({
    ...options,
    transport: new sdk.DefaultChatTransport({ api, headers }),
    sendAutomaticallyWhen: sdk.lastAssistantMessageIsCompleteWithApprovalResponses,
    onFinish: () => (chat.finished += 1),
  });
  return Object.assign(chat, { finished: 0, pending: 0 });
}

for await (const line of createInterface({ input: process.stdin })) {
  const { name, method, args } = JSON.parse(line);
  if (method === "open") chats.set(name, open(args[0]));
  const chat = chats.get(name);
  if (method === "validate") await seven.validateUIMessages({ messages: chat.messages });
  else if (method && method !== "open") {
    chat.pending += 1;
    Promise.resolve(chat[method](...args.map((each) => each ?? undefined))).then(() => (chat.pending -= 1));
  }
  const { status, messages, finished, pending } = chat;
  console.log(JSON.stringify({ status, messages, finished, pending, error: chat.error?.message ?? null }));
}
process.exit(0);
