// Runs each line of stdin, a JSON string, as the body of an async function, and answers with a line
// of JSON. The bodies see `chromium`, and share what they assign to undeclared names.
import readline from "node:readline";
import { chromium } from "playwright-core";

const AsyncFunction = (async () => {}).constructor;

for await (const line of readline.createInterface({ input: process.stdin })) {
  const answer = await AsyncFunction("chromium", JSON.parse(line))(chromium)
    .then(value => ({ value: value ?? null }), error => ({ error: error.stack }));
  console.log(JSON.stringify(answer));
}
process.exit();
