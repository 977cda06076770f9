import { useEffect, useState } from "react";
import { loadHistory, stopTurn, type History } from "./api";
import { Composer } from "./Composer";
import { Message } from "./Message";
import { useDurableChat } from "./useDurableChat";

type Props = { id: string; onActivity: () => void };

/** `useChat` reads its first messages only once, so it starts when they are here. */
export function Conversation(props: Props) {
  const [history, setHistory] = useState<History>();
  const [error, setError] = useState<Error>();
  const load = () => loadHistory(props.id).then(setHistory, setError);
  useEffect(() => void load(), [props.id]);

  if (history) return <Chat {...props} history={history} />;
  return (
    <main>
      <div role="log">{error && <Problem text={error.message} onRetry={load} />}</div>
    </main>
  );
}

function Chat({ id, history, onActivity }: Props & { history: History }) {
  const chat = useDurableChat(id, history.messages);
  const [cursor, setCursor] = useState(history.next_cursor);
  const [mishap, setMishap] = useState<{ text: string; onRetry: () => void }>();
  const last = chat.messages.at(-1);
  useEffect(onActivity, [onActivity, chat.isRunning, chat.isBusy]);
  useEffect(() => setMishap(undefined), [chat.isRunning]);

  function attempt(action: () => Promise<unknown>) {
    setMishap(undefined);
    action().catch((error) => setMishap({ text: error.message, onRetry: () => attempt(action) }));
  }

  async function showEarlier() {
    const earlier = await loadHistory(id, cursor!);
    const ids = new Set(earlier.messages.map((message) => message.id));
    chat.setMessages((messages) => [...earlier.messages, ...messages.filter((message) => !ids.has(message.id))]);
    setCursor(earlier.next_cursor);
  }

  // The `stop` of `useChat` would only hang up. This cancels the turn, whose stream then ends by itself.
  const stop = () => attempt(() => stopTurn(id));

  return (
    <main>
      <div className="scroller">
        <div role="log" aria-busy={chat.isBusy}>
          {cursor && <button onClick={() => attempt(showEarlier)}>Earlier messages</button>}
          {!last && <p className="welcome">How can I help?</p>}
          {chat.messages.map((message) => (
            <Message
              key={message.id}
              message={message}
              onAnswer={message === last && !chat.isBusy ? chat.answer : undefined}
            />
          ))}
          {chat.isBusy && <p role="status">{chat.isCutOff ? "Reconnecting…" : "Working…"}</p>}
          {chat.problem && <Problem text={chat.problem} onRetry={chat.retry} />}
          {mishap && <Problem {...mishap} />}
        </div>
      </div>
      <Composer canSend={!chat.isBusy} onSend={chat.send} onStop={chat.isRunning ? stop : undefined} />
    </main>
  );
}

function Problem({ text, onRetry }: { text: string; onRetry: () => void }) {
  return (
    <div role="alert">
      <span>{text}</span>
      <button onClick={onRetry}>Try again</button>
    </div>
  );
}
