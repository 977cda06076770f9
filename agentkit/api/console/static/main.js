// Chooses the page from the address, and looks after what all pages share.

import { showChat } from "./chat.js";
import { showDetail } from "./detail.js";
import { el, fill, problem } from "./dom.js";
import { showList } from "./list.js";
import { hooks } from "./requests.js";

const main = document.querySelector("main");
let leaving = new AbortController();

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, page, id, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash);
  const section = page === "invocations" ? page : "chat";
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.dataset.page === section ? "page" : null;
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const root = el("div");
  fill(main, root);
  try {
    await (section === "chat" ? showChat : id ? showDetail : showList)(root, { ...parameters, id }, signal);
  } catch (error) {
    if (!signal.aborted) fill(main, el("div.page", {}, problem(error)));
  }
}

function setUpTheme() {
  const toggle = document.querySelector("#theme");
  const system = matchMedia("(prefers-color-scheme: dark)");
  const isDark = () => (localStorage.getItem("theme") ?? (system.matches ? "dark" : "light")) === "dark";
  const apply = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    toggle.textContent = isDark() ? "Light" : "Dark";
    toggle.ariaLabel = `${toggle.textContent} theme`;
  };
  toggle.onclick = () => {
    localStorage.setItem("theme", isDark() ? "light" : "dark");
    apply();
  };
  system.onchange = apply;
  apply();
}

const dialog = document.querySelector("#sign-in");
let signingIn = null;

hooks.troubled = (causes) => {
  const banner = document.querySelector("#offline");
  const text = causes.length ? `${causes.join(" ")} This page keeps trying, and loses nothing.` : "";
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
};
hooks.askForToken = (reason) =>
  (signingIn ??= new Promise((resolve) => {
    const form = dialog.querySelector("form");
    fill(dialog.querySelector("#sign-in-reason"), reason);
    dialog.onclose = () => signingIn && !dialog.open && dialog.showModal(); // there is nothing to see without it
    form.onsubmit = (event) => {
      event.preventDefault();
      resolve(sessionStorage.setItem("token", form.token.value.trim()));
      signingIn = null;
      form.reset();
      dialog.close();
    };
    dialog.showModal();
  }));

setUpTheme();
addEventListener("hashchange", route);
route();
