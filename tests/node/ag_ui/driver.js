// Holds HttpAgents for the tests. Each line of input is a call of a function below, and each line of output its result.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";

const clients = new Map();
const warnings = [];
console.warn = (...words) => warnings.push(words.join(" "));
console.error = () => {}; // the client logs each error that it throws

const calls = {
  create({ name, config }) {
    clients.set(name, { agent: new HttpAgent(config) });
  },
  start({ name, messages, parameters, url }) {
    const client = clients.get(name);
    Object.assign(client, { events: [], error: null, result: null });
    client.agent.url = url ?? client.agent.url;
    client.agent.addMessages(messages);
    client.running = client.agent.runAgent(parameters, { onEvent: ({ event }) => void client.events.push(event) }).then(
      ({ result }) => (client.result = result ?? null),
      (error) => (client.error = { message: error.message, status: error.status, ...error.payload?.error }),
    );
  },
  look({ name }) {
    const { agent, events, error, result } = clients.get(name);
    return { messages: agent.messages, state: agent.state, interrupts: agent.pendingInterrupts, events, error, result };
  },
  async finish({ name }) {
    await clients.get(name).running;
    return { ...calls.look({ name }), warnings: warnings.splice(0) };
  },
  // Runs a new agent against a stream that is given, without a server.
  play({ messages, stream }) {
    const fetch = async () => new Response(stream, { headers: { "content-type": "text/event-stream" } });
    calls.create({ name: "played", config: { url: "", fetch } });
    calls.start({ name: "played", messages });
    return calls.finish({ name: "played" });
  },
  abort({ name }) {
    clients.get(name).agent.abortRun();
  },
  replace({ name, messages }) {
    clients.get(name).agent.setMessages(messages);
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { call, ...given } = JSON.parse(line);
  const giveUp = setTimeout(() => process.exit(1), 60_000);
  console.log(JSON.stringify((await calls[call](given)) ?? null));
  clearTimeout(giveUp);
}
process.exit(0);
