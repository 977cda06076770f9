import { useChat } from "@ai-sdk/react";
import {
  APICallError,
  isToolUIPart,
  lastAssistantMessageIsCompleteWithApprovalResponses as isAnswered,
  type FileUIPart,
} from "ai";
import { useEffect, useEffectEvent } from "react";
import { transport, type ChatMessage } from "./api";

/** `useChat`, for an answer that outlives this page and the server that began it. */
export function useDurableChat(id: string, history: ChatMessage[]) {
  const chat = useChat({
    id,
    transport,
    messages: history,
    resume: history.at(-1)?.metadata?.status === "active",
    sendAutomaticallyWhen: isAnswered,
    throttle: 50,
  });
  const last = chat.messages.at(-1);
  const isConnected = chat.status === "submitted" || chat.status === "streaming";
  const isRunning = last?.metadata?.status === "active";
  const hasFailed = last?.metadata?.status === "failed";
  const isUnsent = !isRunning && (last?.role === "user" || isAnswered(chat));
  const isCutOff = !isConnected && (isOutage(chat.error) || (isRunning && !APICallError.isInstance(chat.error)));

  // Sending again is safe even if the first request did arrive: the server knows a message by its id.
  const reconnect = () => (isUnsent ? chat.sendMessage() : chat.resumeStream());
  useRepeat(reconnect, isCutOff);

  function send(text: string, files: FileUIPart[]) {
    // A message that the server refused is no part of the conversation.
    chat.setMessages(last?.role === "user" ? chat.messages.slice(0, -1) : chat.messages.map(withCallsDenied));
    void chat.sendMessage(text.trim() ? { text, files } : { files });
  }

  const isBusy = isConnected || isCutOff;
  return {
    messages: chat.messages,
    setMessages: chat.setMessages,
    isBusy,
    isRunning,
    isCutOff,
    problem: isBusy ? undefined : (chat.error ?? last?.metadata?.error)?.message,
    send,
    answer: chat.addToolApprovalResponse,
    retry: () => (hasFailed && !isUnsent ? chat.regenerate() : reconnect()),
  };
}

/** The server does the same when a new message passes over an approval. */
function withCallsDenied(message: ChatMessage): ChatMessage {
  const parts = message.parts.map((part) =>
    isToolUIPart(part) && part.state === "approval-requested"
      ? { ...part, state: "output-denied" as const, approval: { id: part.approval.id, approved: false as const } }
      : part,
  );
  return { ...message, parts };
}

/** A lost connection is a `TypeError`. The statuses are those of a proxy without a server, or a server that stops. */
function isOutage(error?: Error) {
  return error instanceof TypeError || (APICallError.isInstance(error) && [502, 503, 504].includes(error.statusCode!));
}

/** The pause varies, so that all the pages of a lost server do not come back at the same moment. */
function useRepeat(action: () => Promise<void>, isOn: boolean) {
  const act = useEffectEvent(action);
  useEffect(() => {
    let isCurrent = isOn;
    void (async () => {
      while (isCurrent) {
        await new Promise((resolve) => setTimeout(resolve, 500 + Math.random() * 1000));
        if (isCurrent) await act();
      }
    })();
    return () => {
      isCurrent = false;
    };
  }, [isOn]);
}
