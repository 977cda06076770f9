// A browser opens six connections to a server, for all its tabs together, and each stream holds one. So a hidden tab
// asks for nothing, and visible ones take turns.

const TURN = 1000;
const everyTab = "agentkit-needs-a-connection";
const [asking, listening] = [new BroadcastChannel(everyTab), new BroadcastChannel(everyTab)];

export function sleep(milliseconds, signal) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds)).then(() => signal?.throwIfAborted());
}

export async function untilVisible(signal) {
  while (document.hidden) {
    await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
  }
  signal?.throwIfAborted();
}

/** The wait between two polls. It lasts for as long as the tab is hidden. */
export function pause(milliseconds, signal) {
  return sleep(milliseconds).then(() => untilVisible(signal));
}

/** A request that gets no reply may still be in the browser's queue, so it asks the streams to make way. */
export function askingForWay(reply) {
  const timer = setInterval(() => asking.postMessage(null), TURN);
  return reply.finally(() => clearInterval(timer));
}

/** Has `hangUp` called when a stream that has just opened should give its connection back, unless `signal` is first. */
export function makeWay(hangUp, signal) {
  const turn = sleep(TURN);
  listening.addEventListener("message", () => turn.then(hangUp), { signal });
  document.addEventListener("visibilitychange", hangUp, { signal });
  if (document.hidden) hangUp();
}
