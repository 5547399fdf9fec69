// Runeya's documented routes on the real tRPC, managing one real process.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { initTRPC, TRPCError } from "@trpc/server";
import superjson from "superjson";

const SERVICE = "11111111-1111-4111-8111-111111111111";
const AGENT = "22222222-2222-4222-8222-222222222222";

export function makeRouter(options, questions) {
  const t = initTRPC.create(options.superjson ? { transformer: superjson } : {});
  let child = null;
  let logs = "";

  async function start() {
    // `cat` keeps it alive until it is stopped or this server goes.
    child = spawn("sh", ["-c", 'seq "$0"; echo "ready $$"; exec cat', String(options.logLines ?? 1)]);
    const { pid } = child;
    await new Promise((ready) => {
      child.stdout.on("data", (text) => (logs += text).endsWith(`ready ${pid}\n`) && ready());
    });
    return { pid };
  }

  async function stop() {
    if (child?.kill()) await once(child, "exit");
    child = null;
  }

  const signedIn = t.procedure.use(({ ctx, next }) => {
    if (options.echo) logs += `${ctx.token} ${encodeURIComponent(ctx.token)} \ud83d\n`;
    if (options.tokens && !options.tokens.includes(ctx.token)) {
      throw new TRPCError({ code: "UNAUTHORIZED", message: `Unknown token ${ctx.token}` });
    }
    return next();
  });
  const onService = signedIn.input((input) => {
    if (input?.serviceId !== SERVICE || input.agentId !== AGENT) throw new Error("No such service");
    return input;
  });

  return t.router({
    service: { list: signedIn.query(() => [{ id: SERVICE, agentId: AGENT, created: new Date(0) }]) },
    process: {
      status: onService.query(() => ({ pid: child?.pid ?? null })),
      logs: onService.query(() => ({ lines: logs.trimEnd().split("\n") })),
      start: onService.mutation(start),
      stop: onService.mutation(stop),
      restart: onService.mutation(() => stop().then(start)),
    },
    scenario: {
      requestInput: signedIn
        .input((input) => input)
        .mutation(({ input }) => new Promise((reply) => questions.put({ input, reply }))),
    },
  });
}
