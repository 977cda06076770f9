// A request is repeated until it is answered, which can take long. Meanwhile its button says so.

/** Runs `work` while the button reads `label`. Another click is ignored until then, and the focus stays. */
export async function pending(button, label, work) {
  if (button.ariaDisabled) return;
  const before = [...button.childNodes];
  button.style.minWidth = `${button.offsetWidth}px`;
  button.ariaDisabled = "true";
  button.textContent = label;
  try {
    return await work();
  } finally {
    button.replaceChildren(...before);
    button.ariaDisabled = button.style.minWidth = null;
  }
}
