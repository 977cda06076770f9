import { generateId } from "ai";
import { useCallback, useEffect, useState, useSyncExternalStore } from "react";
import { listSessions, type SessionList } from "./api";
import { Conversation } from "./Conversation";

const addressOf = (id: string) => `#${new URLSearchParams({ chat: id })}`;
const idInAddress = () => new URLSearchParams(location.hash.slice(1)).get("chat");

function onAddressChange(notify: () => void) {
  addEventListener("hashchange", notify);
  return () => removeEventListener("hashchange", notify);
}

/** The chat's id is in the address, so a reload, a bookmark and the back button all find it. */
function useChatId() {
  const id = useSyncExternalStore(onAddressChange, idInAddress);
  useEffect(() => {
    if (!id) location.replace(addressOf(generateId()));
  }, [id]);
  return id;
}

function useSessions() {
  const [list, setList] = useState<SessionList>({ sessions: [], next_cursor: null });
  const [pages, setPages] = useState(1);
  const [version, setVersion] = useState(0);
  useEffect(() => {
    const outdated = new AbortController();
    // If this fails the old list stays, and the conversation tells the user what is wrong.
    listSessions(pages, outdated.signal).then(setList, () => {});
    return () => outdated.abort();
  }, [pages, version]);
  const refresh = useCallback(() => setVersion((version) => version + 1), []);
  return { ...list, refresh, showMore: () => setPages(pages + 1) };
}

export function App() {
  const id = useChatId();
  const { sessions, next_cursor, refresh, showMore } = useSessions();
  const [isListOpen, setListOpen] = useState(false);
  useEffect(() => setListOpen(false), [id]);

  return (
    <>
      <header>
        <button className="narrow" aria-expanded={isListOpen} onClick={() => setListOpen(!isListOpen)}>
          Chats
        </button>
        <button onClick={() => (location.hash = addressOf(generateId()))}>New chat</button>
      </header>
      <nav aria-label="Chats" className={isListOpen ? "open" : undefined}>
        {sessions.map(({ session_id, title, interrupts }) => (
          <a
            key={session_id}
            href={addressOf(session_id)}
            aria-current={session_id === id ? "page" : undefined}
            onClick={() => setListOpen(false)}
          >
            <span>{title || "Untitled"}</span>
            {interrupts > 0 && <small>Needs you</small>}
          </a>
        ))}
        {next_cursor && <button onClick={showMore}>Show more</button>}
      </nav>
      {id && <Conversation key={id} id={id} onActivity={refresh} />}
    </>
  );
}
