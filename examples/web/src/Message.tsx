import {
  getToolName,
  isToolUIPart,
  type ChatAddToolApproveResponseFunction,
  type DynamicToolUIPart,
  type FileUIPart,
  type ToolUIPart,
} from "ai";
import type { ChatMessage } from "./api";

/** Absent while the message's approvals cannot be answered. */
type Answering = { onAnswer?: ChatAddToolApproveResponseFunction };

export function Message({ message, onAnswer }: { message: ChatMessage } & Answering) {
  return (
    <article className={message.role}>
      {message.parts.map((part, index) => (
        <Part key={index} part={part} onAnswer={onAnswer} />
      ))}
      {message.metadata?.status === "cancelled" && <small>Stopped</small>}
      {message.metadata?.status === "failed" && <small>Failed</small>}
    </article>
  );
}

/** Everything is shown as text. Neither a user nor a model can put markup in the page. */
function Part({ part, onAnswer }: { part: ChatMessage["parts"][number] } & Answering) {
  if (isToolUIPart(part)) return <ToolCall call={part} onAnswer={onAnswer} />;
  switch (part.type) {
    case "text":
      return part.text && <p dir="auto">{part.text}</p>;
    case "file":
      return <Attachment file={part} />;
    case "data-interrupt":
      return <p dir="auto">{show(part.data.value)}</p>;
    case "reasoning":
      return (
        <details>
          <summary>Reasoning</summary>
          <p dir="auto">{part.text}</p>
        </details>
      );
  }
}

function Attachment({ file }: { file: FileUIPart }) {
  // Loading an image from an address that a model chose would tell that host whatever the address holds.
  if (file.url.startsWith("data:image/")) return <img src={file.url} alt={file.filename ?? "Image"} />;
  return <span className="file">{file.filename ?? file.mediaType}</span>;
}

const STATES = {
  "input-streaming": "Called",
  "input-available": "Called",
  "approval-requested": "Needs approval",
  "approval-responded": "Answered",
  "output-available": "Done",
  "output-error": "Failed",
  "output-denied": "Denied",
};

const show = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function ToolCall({ call, onAnswer }: { call: ToolUIPart | DynamicToolUIPart } & Answering) {
  const result = call.errorText ?? call.output;
  return (
    <section className={`tool ${call.state}`} aria-label={getToolName(call)}>
      <h2>
        {getToolName(call)} <small>{STATES[call.state]}</small>
      </h2>
      <pre>{show(call.input)}</pre>
      {result !== undefined && <pre className="result">{show(result)}</pre>}
      {call.state === "approval-requested" && onAnswer && (
        <footer>
          <button className="primary" onClick={() => onAnswer({ id: call.approval.id, approved: true })}>
            Approve
          </button>
          <button onClick={() => onAnswer({ id: call.approval.id, approved: false })}>Deny</button>
        </footer>
      )}
    </section>
  );
}
