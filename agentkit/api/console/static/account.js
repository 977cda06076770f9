// Signing in and out. The token is kept in this tab only.

import { me, request, token } from "./api.js";
import { fill, problem } from "./dom.js";
import { pending } from "./pending.js";
import { hooks } from "./requests.js";

const dialog = document.querySelector("#sign-in");
const [form, opener] = [dialog.querySelector("form"), document.querySelector("#account")];
const part = (name) => dialog.querySelector(`#sign-in-${name}`);

/** Set while requests wait for a token. There is nothing to see without one, so the dialog then stays open. */
let demand = null;

export function setUpAccount() {
  hooks.askForToken = (reason) => {
    if (!demand) {
      demand = Promise.withResolvers();
      open("This server wants to know who you are", reason);
    }
    return demand.promise;
  };
  opener.onclick = () =>
    token()
      ? open("Use another token", "Or sign out, which also drops this tab's unsent messages.")
      : open("Sign in", "The operator's token shows every owner's work.");
  dialog.onclose = () => demand && !dialog.open && dialog.showModal();
  part("close").onclick = () => dialog.close();
  part("out").onclick = () => {
    sessionStorage.clear();
    location.reload();
  };
  form.onsubmit = (event) => {
    event.preventDefault();
    pending(part("continue"), "Checking", signIn).catch((error) => fill(part("problem"), problem(error)));
  };
  showWho();
}

function open(title, reason) {
  fill(part("title"), title);
  fill(part("reason"), reason);
  fill(part("problem"));
  form.reset();
  part("close").hidden = Boolean(demand);
  part("out").hidden = !token();
  if (!dialog.open) dialog.showModal();
}

async function showWho() {
  const { operator } = await me().catch(() => ({}));
  fill(opener, operator ? "Operator" : token() ? "Signed in" : "Sign in");
  opener.classList.toggle("operator", Boolean(operator));
}

async function signIn() {
  sessionStorage.setItem("token", await accepted(form.token.value));
  if (!demand) return location.reload(); // every page was drawn for somebody else
  demand.resolve();
  demand = null;
  form.reset();
  dialog.close();
  showWho();
}

/** Returns the token in what was pasted, if the server takes it. A token may itself have quotes, so both are tried. */
async function accepted(pasted) {
  const typed = pasted.replace(/[\p{Cc}\p{Cf}]/gu, "").trim();
  const whoHas = (token) => request("console/api/me", { token }).then(JSON.stringify);
  const nobody = await whoHas("").catch(() => null);
  const candidates = [...new Set([unwrapped(typed), typed])].filter((each) => /^[ -~]+$/.test(each));
  if (!candidates.length) throw new Error("That is no token. One has only ASCII letters, digits and punctuation.");
  let reason = "It is not this server's operator_token, and you need no other.";
  for (const candidate of candidates) {
    try {
      if ((await whoHas(candidate)) !== nobody) return candidate;
    } catch (refusal) {
      reason = refusal.message;
    }
  }
  throw new Error(`That token was not accepted. ${reason}`);
}

/** Takes off what comes along from a header, a command or a .env file. */
function unwrapped(text) {
  const inner = text
    .replace(/^(?:-H\s+|authorization:|bearer\s|(?:export\s+)?AGENTKIT_\w+\s*=)/i, "")
    .replace(/^["'`“‘](.*)["'`”’]$/, "$1")
    .trim();
  return inner === text ? text : unwrapped(inner);
}
