// The benchmark's functions on the TypeScript SDK. Usage: node server.mjs [PACKS], with ten more tools a pack.
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { z } from "zod";

const server = new McpServer({ name: "bench", version: "1" });

function register(name, inputSchema, resultType, run) {
  const config = { description: `Run ${name}.`, inputSchema, outputSchema: { result: resultType } };
  server.registerTool(name, config, async (input) => {
    const result = run(input);
    return { content: [{ type: "text", text: String(result) }], structuredContent: { result } };
  });
}

const pair = { a: z.number().int(), b: z.number().int() };
register("bench_add", pair, z.number().int(), ({ a, b }) => a + b);
register("bench_add_async", pair, z.number().int(), ({ a, b }) => a + b);
register("bench_measure", { text: z.string() }, z.number().int(), ({ text }) => text.length);
register("bench_repeat", { text: z.string(), times: z.number().int() }, z.string(), ({ text, times }) => text.repeat(times));
for (let pack = 0; pack < Number(process.argv[2] ?? 0); pack++) {
  for (let tool = 0; tool < 10; tool++) {
    const input = { text: z.string(), limit: z.number().int().default(10), exact: z.boolean().default(false) };
    register(`pack${pack}_find${tool}`, input, z.string(), ({ text }) => text);
  }
}
await server.connect(new StdioServerTransport());
