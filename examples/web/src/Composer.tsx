import { useState, type KeyboardEvent, type SubmitEvent } from "react";
import { convertFileListToFileUIParts, type FileUIPart } from "ai";

type Props = {
  canSend: boolean;
  onSend: (text: string, files: FileUIPart[]) => void;
  /** Given while a turn runs. */
  onStop?: () => void;
};

export function Composer({ canSend, onSend, onStop }: Props) {
  const [text, setText] = useState("");
  const [files, setFiles] = useState<FileUIPart[]>([]);
  const isReady = canSend && (text.trim() !== "" || files.length > 0);

  function send(event: SubmitEvent | KeyboardEvent) {
    event.preventDefault();
    if (!isReady) return;
    onSend(text, files);
    setText("");
    setFiles([]);
  }

  function sendOnEnter(event: KeyboardEvent) {
    // An input method, as for Japanese, uses Enter to confirm a word.
    if (event.key === "Enter" && !event.shiftKey && !event.nativeEvent.isComposing) send(event);
  }

  async function attach(input: HTMLInputElement) {
    const added = await convertFileListToFileUIParts(input.files ?? undefined);
    setFiles((files) => [...files, ...added]);
    input.value = "";
  }

  return (
    <form onSubmit={send}>
      {files.length > 0 && (
        <div className="attached">
          {files.map((file, index) => (
            <button
              key={index}
              type="button"
              aria-label={`Remove ${file.filename}`}
              onClick={() => setFiles(files.toSpliced(index, 1))}
            >
              {file.filename} ×
            </button>
          ))}
        </div>
      )}
      <textarea
        aria-label="Message"
        placeholder="Write a message"
        rows={1}
        autoFocus
        value={text}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={sendOnEnter}
      />
      <label className="button">
        Attach
        <input type="file" multiple onChange={(event) => attach(event.target)} />
      </label>
      {onStop ? (
        <button key="stop" type="button" className="primary" onClick={onStop}>
          Stop
        </button>
      ) : (
        <button key="send" className="primary" disabled={!isReady}>
          Send
        </button>
      )}
    </form>
  );
}
