// Chooses the page from the address, and looks after what all pages share.

import { setUpAccount } from "./account.js";
import { showAgents } from "./agents.js";
import { pause, request } from "./api.js";
import { showApprovals } from "./approvals.js";
import { showChat } from "./chat.js";
import { showDetail } from "./detail.js";
import { el, fill, problem } from "./dom.js";
import { showList } from "./list.js";
import { hooks } from "./requests.js";
import { showSchedules } from "./schedules.js";
import { showWebhooks } from "./webhooks.js";

const PAGES = {
  chat: showChat,
  invocations: (root, parameters, signal) => (parameters.id ? showDetail : showList)(root, parameters, signal),
  approvals: showApprovals,
  agents: showAgents,
  schedules: showSchedules,
  webhooks: showWebhooks,
};

const [main, menu] = [document.querySelector("main"), document.querySelector("#menu")];
let leaving = new AbortController();

async function route() {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, name, id, query] = /^#?\/?([^/?]*)\/?([^?]*)\??(.*)/.exec(location.hash);
  const page = Object.hasOwn(PAGES, name) ? name : "chat";
  markInNavigation(page);
  const root = el("div");
  fill(main, root);
  try {
    await PAGES[page](root, { ...Object.fromEntries(new URLSearchParams(query)), id }, signal);
  } catch (error) {
    // What the page has shown stays, since it may be all that is left of something deleted.
    if (!signal.aborted) main.prepend(el("div.page", {}, problem(error)));
  }
}

function markInNavigation(page) {
  menu.ariaExpanded = false;
  for (const tab of document.querySelectorAll("#pages a")) {
    tab.ariaCurrent = tab.dataset.page === page ? "page" : null;
    if (!tab.ariaCurrent) continue;
    fill(menu, tab.textContent);
    menu.ariaLabel = `Pages: ${tab.textContent}`;
    document.title = `${tab.textContent} · AgentKit console`;
  }
}

/** On a narrow screen the navigation folds into a menu. */
function setUpMenu() {
  addEventListener("click", ({ target }) => (menu.ariaExpanded = target === menu && menu.ariaExpanded === "false"));
  menu.parentElement.onkeydown = (event) => {
    if (event.key !== "Escape" || menu.ariaExpanded === "false") return;
    event.stopPropagation(); // the chat would stop its answer
    menu.ariaExpanded = false;
    menu.focus();
  };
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

async function keepBanner() {
  const banner = document.querySelector("#offline");
  hooks.troubled = (causes) => {
    const text = causes.length ? `${causes.join(" ")} This page keeps trying, and loses nothing.` : "";
    if (banner.textContent !== text) banner.textContent = text;
    banner.hidden = !text;
  };
  // A quiet stream looks the same whether the agent thinks, the server is frozen or the database is down.
  for (;;) {
    await pause(5000);
    await request("console/api/pulse").catch(() => {});
  }
}

setUpTheme();
setUpMenu();
keepBanner();
setUpAccount();
addEventListener("hashchange", route);
route();
