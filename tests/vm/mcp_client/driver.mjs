// The official client of MCP, worked by lines of JSON on stdin. Each names one of `steps` and its
// arguments, and is answered with one line.
import readline from "node:readline";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const timeout = 900_000;
const started = [];
const faults = [];
let client;

const steps = {
  async connect([command, ...args], mode) {
    await client?.close();
    client = new Client({ name: "tests", version: "1" }, { versionNegotiation: { mode } });
    client.onerror = error => faults.push(error.message);
    await client.connect(new StdioClientTransport({ command, args, env: process.env }), { timeout });
    return { server: client.getServerVersion(), instructions: client.getInstructions(),
             revision: client.getNegotiatedProtocolVersion() };
  },
  tools: () => client.listTools(undefined, { timeout }),
  ping: () => client.ping({ timeout }),
  call: (name, values) => client.callTool({ name, arguments: values }, { timeout }),
  // Returns once the server has reported progress, and leaves the call under way.
  start: (name, values) => new Promise((resolve, reject) => {
    const controller = new AbortController();
    const options = { timeout, signal: controller.signal, onprogress: resolve };
    const result = client.callTool({ name, arguments: values }, options);
    result.then(early => reject(new Error(JSON.stringify(early))), reject);
    started.push({ controller, result });
  }),
  finish: () => started.pop().result,
  cancel: () => started.pop().controller.abort(),
  // What the client disliked, such as a line that it could not read.
  faults: () => faults,
};

for await (const line of readline.createInterface({ input: process.stdin })) {
  const [step, ...values] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ value: await steps[step](...values) ?? null }));
  } catch (error) {
    console.log(JSON.stringify({ error: `${error.code} ${error.message}` }));
  }
}
await client?.close();
