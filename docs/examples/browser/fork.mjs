import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

const shop = `host.tine.internal:${process.argv[2]}`;
const timeout = 300_000; // without KVM, a browser is slow
const tine = (...words) => execFileSync("tine", words, { encoding: "utf8" }).trim();

async function pageOf(vm) {
  const browser = await chromium.connectOverCDP(`http://${tine("forward", vm, "9222")}`, { timeout });
  const [context] = browser.contexts(); // the profile's own, which outlives this connection
  context.setDefaultTimeout(timeout);
  return context.pages()[0];
}

// Log in once, and leave some state in the page.
tine("create", "browser", "--name", "web", "--allow", shop);
const page = await pageOf("web");
await page.goto(`http://${shop}/`);
await page.fill("[name=user]", "ada");
await page.fill("[name=password]", "sesame");
await page.click("button");
await page.fill("[name=note]", "leave it by the door");
const ticket = await page.evaluate(() => (window.ticket = Math.random()));

const forks = tine("fork", "web", "-n", "4", "--prefix", "try").split("\n");
tine("suspend", forks[0]);
tine("resume", forks[0]);

// Each fork has all of it, and goes its own way.
await Promise.all(["red", "green", "blue", "orange"].map(async (colour, i) => {
  const page = await pageOf(forks[i]);
  assert.equal((await page.context().cookies())[0].name, "session");
  assert.equal(await page.inputValue("[name=note]"), "leave it by the door");
  assert.equal(await page.evaluate(() => window.ticket), ticket);

  await page.click(`[value=${colour}]`);
  await page.waitForURL("**/order");
  console.log(forks[i], await page.textContent("h1"));
}));

for (const fork of forks) tine("screenshot", fork, "-o", `${fork}.png`);
tine("rm", "--force", "web", ...forks);
