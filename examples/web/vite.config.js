import { defineConfig } from "vite";

// The page calls /api on its own origin, as it would behind your proxy in production.
const agent = {
  target: process.env.AGENT_URL ?? "http://127.0.0.1:8000",
  // If the agent dies in mid-answer, Vite's proxy would leave the browser waiting for the rest.
  configure: (proxy) => proxy.on("proxyRes", (reply, _request, response) => reply.on("error", () => response.destroy())),
};

export default defineConfig({ server: { proxy: { "/api": agent } } });
