// Webhook deliveries that have failed, or are failing. The list is read once, so no Retry moves under the pointer.

import * as api from "./api.js";
import { badge, button, el, fill, link, notice, problem, time } from "./dom.js";
import { pending } from "./pending.js";
import { aside, fillPage, Records } from "./records.js";
import { addressOf, counted, inspect, ownerName } from "./runs.js";

const AGENT = "agentkit.webhook";
const VIEWS = {
  failed: { label: "Failed", none: "No delivery has failed", filter: { status: "failed" } },
  trying: { label: "Still being tried", none: "No delivery waits for another try", filter: { waiting: true } },
};

export async function showWebhooks(root, { view: chosen, cursor }, signal) {
  const view = chosen === "trying" ? chosen : "failed";
  const { operator, webhooks } = await api.me();
  const query = { agent: AGENT, ...VIEWS[view].filter, include: "input", all_owners: operator, limit: 20, cursor };
  const page = await api.list(query, signal);
  const deliveries = page.invocations.map((each) => new Delivery(each, signal));
  const table = new Records({
    Delivery: ({ id, owner, created_at }) => [shortLink(id, owner), aside(time(created_at))],
    Reports: ({ subject, owner }) => [shortLink(subject, owner), operator && aside(`of ${ownerName(owner)}`)],
    Receiver: ({ url }) => url,
    Reason: ({ reason }) => reason,
    [view === "failed" ? "Send again" : "Next try"]: ({ next }) => next,
  });
  table.show(deliveries, ({ id, owner }) => `${id} ${owner}`);
  const older = page.next_cursor && el("a.button", { href: link("webhooks", { view, cursor: page.next_cursor }) }, "Older");
  const none = !deliveries.length && !older && notice(VIEWS[view].none, webhooks ? HOW_LONG : whyOff());
  const note = deliveries.length > 0 && el("p.muted", {}, webhooks ? HOW_LONG : whyOff());
  fillPage(root, "Webhook deliveries", tools(view), table.node, none, note, el("div.controls", {}, older));
  for (const delivery of deliveries) await delivery.load(); // in turn, since a stream holds a connection
}

const HOW_LONG = "A delivery is tried for a day before it fails, unless its receiver answers 410.";

function whyOff() {
  const names = [el("code", {}, "webhook_urls"), " (", el("code", {}, "AGENTKIT_WEBHOOK_URLS"), ")"];
  return ["The setting ", ...names, " is empty, so this server takes and delivers no webhooks."];
}

function tools(view) {
  const views = Object.entries(VIEWS).map(([name, { label }]) =>
    el("a.button", { href: link("webhooks", { view: name }), ariaCurrent: name === view ? "true" : null }, label),
  );
  return [...views, button("Refresh", () => dispatchEvent(new HashChangeEvent("hashchange")))];
}

const shortLink = (id, owner) => el("a.mono", { href: addressOf(id, owner), title: id }, id.slice(0, 8));

class Delivery {
  reason = el("div");
  next = el("div.next");
  #invocation;
  #signal;

  constructor(invocation, signal) {
    const { id, owner, created_at, input, metadata, error, waiting_for } = invocation;
    Object.assign(this, { id, owner, created_at, url: input.url, subject: metadata.invocation_id });
    [this.#invocation, this.#signal] = [invocation, signal];
    fill(this.reason, error && [el("code", {}, error.code), aside(error.message)]);
    if (waiting_for?.[0]?.until) fill(this.next, time(waiting_for[0].until));
  }

  async load() {
    const { error } = this.#invocation;
    try {
      if (error) await this.#findLatest();
      if (!error || error.code === "TIMEOUT") await this.#readTries();
    } catch (refusal) {
      this.#complain(refusal); // it may have been purged just now
    }
  }

  /** Each failed try is an event. The stream may stay open for hours, so only what is stored is read. */
  async #readTries() {
    const options = { owner: this.owner, signal: this.#signal };
    const { last_event_id } = await inspect({ id: this.id, ...options }, "summary");
    const isLast = ({ id }) => Number(id) >= last_event_id;
    let tries = 0;
    await api.stream(`api/invocations/${this.id}/events`, { ...options, isLast }, (events) => {
      const failures = events.filter(({ type }) => type === "webhook.failed");
      tries += failures.length;
      if (!failures.length) return;
      fill(this.reason, api.parse(failures.at(-1).text).reason, aside(counted(tries, "try", "tries")));
    });
  }

  /** A failed delivery stays failed, so a later one of the same invocation tells whether it was sent again. */
  async #findLatest() {
    const query = { agent: AGENT, metadata: `invocation_id:${this.subject}`, limit: 1 };
    const [latest] = (await api.list(query, this.#signal, this.owner)).invocations;
    this.#watch(latest ?? this.#invocation).catch((error) => this.#complain(error));
  }

  async #watch(latest) {
    for (let shown; ; latest = await api.get(latest.id, this.#signal, "attempts", this.owner)) {
      if (shown !== (shown = latest.status)) this.#offer(latest);
      if (api.isFinished(latest.status)) return;
      await api.pause(latest.waiting_for?.length ? 5000 : 500, this.#signal);
    }
  }

  #offer({ id, status }) {
    const again = id !== this.id && el("a", { href: addressOf(id, this.owner) }, "Sent again ", badge(status));
    const body = { id: api.newId(), retry_of: id, background: true };
    const send = () => api.request("api/invocations", { method: "POST", body, owner: this.owner });
    const retry = button("Retry", ({ detail: clicks }) => {
      if (clicks > 1) return; // the first click's retry may have failed already, and been offered anew
      pending(retry, "Sending", async () => this.#watch(await send())).catch((error) => this.#complain(error));
    });
    fill(this.next, ["failed", "cancelled"].includes(status) && retry, again);
  }

  #complain(error) {
    this.next.querySelector(".problem")?.remove();
    if (!this.#signal.aborted) this.next.append(problem(error));
  }
}
