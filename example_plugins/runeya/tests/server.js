// Starts tRPC servers on free loopback ports. It takes one JSON command a line, and ends with its stdin.

import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { createHTTPHandler } from "@trpc/server/adapters/standalone";

import { makeRouter } from "./router.js";

const servers = new Map();

const faults = {
  hang: () => {},
  drop: (request) => request.socket.destroy(),
  garbage: (request) => request.socket.end(`${request.headers.authorization}\r\n\r\n`),
  redirect: (request, response) => response.writeHead(307, { location: "/elsewhere" }).end(),
  login: (request, response) => response.writeHead(401).end(request.headers.authorization),
  gateway: (request, response) => response.writeHead(502).end(),
  html: (request, response) =>
    response.writeHead(200, { "content-type": "text/html" }).end(`<p>${request.headers.authorization}`),
};

function configure(state, options) {
  const questions = {};
  state.question = new Promise((put) => (questions.put = put));
  state.options = options;
  state.trpc = createHTTPHandler({
    router: makeRouter(options, questions),
    basePath: `${options.prefix ?? "/trpc"}/`,
    createContext: ({ req }) => ({ token: req.headers.authorization?.replace("Bearer ", "") }),
  });
}

const commands = {
  async listen({ options }) {
    const state = { requests: [] };
    configure(state, options);
    const server = createServer((request, response) => {
      const { method, url, headers, socket } = request;
      state.requests.push({ method, url, headers, connection: socket.remotePort });
      response.setHeader("set-cookie", "session=1; Path=/");
      (faults[state.options.faults?.[method]] ?? state.trpc)(request, response);
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    servers.set(server.address().port, state);
    return server.address().port;
  },
  configure: ({ port, options }) => configure(servers.get(port), options),
  requests: ({ port }) => servers.get(port).requests,
  async question({ port }) {
    const giveUp = new Promise((resolve) => setTimeout(resolve, 60_000, {}));
    return (await Promise.race([servers.get(port).question, giveUp])).input;
  },
  reply: async ({ port, text }) => (await servers.get(port).question).reply({ answer: text }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const command = JSON.parse(line);
  console.log(JSON.stringify((await commands[command.name](command)) ?? null));
}
process.exit();
