import { DefaultChatTransport, type UIMessage } from "ai";

/** What the server says of each answer. */
type Metadata = { status: "active" | "completed" | "failed" | "cancelled"; error: { message: string } | null };
export type ChatMessage = UIMessage<Metadata, { interrupt: { value: unknown } }>;
export type History = { messages: ChatMessage[]; next_cursor: string | null };
export type Session = { session_id: string; title: string | null; interrupts: number };
export type SessionList = { sessions: Session[]; next_cursor: string | null };

const API = "/api/ai-sdk";
const chatAt = (id: string) => `${API}/${encodeURIComponent(id)}`;

export const transport = new DefaultChatTransport<ChatMessage>({
  api: API,
  // The server has the history. Sending it too would work, but would upload every attachment again with each turn.
  prepareSendMessagesRequest: ({ id, messages, trigger, messageId, body }) => ({
    body: { ...body, id, messages: messages.slice(-1), trigger, messageId },
  }),
});

async function call(path: string, options?: RequestInit) {
  const reply = await fetch(path, options);
  if (reply.ok) return reply;
  const refusal = await reply.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? `The agent is unreachable (${reply.status}).`);
}

async function page<Page>(path: string, cursor?: string | null, signal?: AbortSignal): Promise<Page> {
  return (await call(cursor ? `${path}?${new URLSearchParams({ cursor })}` : path, { signal })).json();
}

export const loadHistory = (id: string, cursor?: string) => page<History>(`${chatAt(id)}/messages`, cursor);

export const stopTurn = (id: string) => call(`${chatAt(id)}/stop`, { method: "POST" });

/** The first `pages` of the user's chats, most recently used first. */
export async function listSessions(pages: number, signal: AbortSignal) {
  const list: SessionList = { sessions: [], next_cursor: null };
  do {
    const more = await page<SessionList>("/api/sessions", list.next_cursor, signal);
    list.sessions.push(...more.sessions);
    list.next_cursor = more.next_cursor;
  } while (list.next_cursor && --pages > 0);
  return list;
}
