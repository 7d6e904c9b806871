// @ts-check
// A user in Chromium. An error in a page, a broken policy or a request to elsewhere fails any scenario.
// Arguments: the binary, its home, a folder for screenshots, the scenario.

import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { chromium } from "playwright-core";

const [binary, home, screens, scenario] = process.argv.slice(2);
const place = { cwd: join(home, "shop"), env: { HOME: home, PATH: process.env.PATH } };

/** @type {(...words: string[]) => any} */
const tenon = (...words) => JSON.parse(execFileSync(binary, ["--json", ...words], place).toString());

const server = spawn(binary, ["web", "--port", "0"], place);
const link = String(await once(server.stdout, "data")).trim();
const executablePath = execFileSync("sh", ["-c", "command -v chromium"]).toString().trim();
const browser = await chromium.launch({ executablePath });
const page = await browser.newPage({ viewport: { width: 1280, height: 860 }, locale: "en-US" });
/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (line) => /Content.Security.Policy/i.test(line.text()) && faults.push(line.text()));
page.on("request", (it) => new URL(it.url()).hostname === "127.0.0.1" || faults.push(it.url()));
page.on("dialog", (it) => (it.type() === "confirm" ? it.accept() : faults.push(it.message())));
await page.goto(link);
const base = page.url();

/** @type {(selector: string, hasText: string) => Promise<void>} */
const see = (selector, hasText) => page.locator(selector, { hasText }).first().waitFor();
/** @type {(name: string) => Promise<void>} */
const press = (name) => page.getByRole("button", { name, exact: true }).click();

/** @param {string} path */
async function open(path) {
  await page.goto(base + path);
  if (await page.locator("body[data-live]").count()) await page.locator("#live.good").waitFor();
}

/**
 * Fails if the page is loaded again meanwhile.
 * @param {() => Promise<void>} steps
 */
async function inPlace(steps) {
  const loaded = await page.evaluate(() => performance.timeOrigin);
  await steps();
  assert.equal(await page.evaluate(() => performance.timeOrigin), loaded);
}

/**
 * In both schemes and at a phone's width, at which nothing may stick out.
 * @param {string} name
 */
async function photograph(name) {
  for (const [colorScheme, width] of /** @type {const} */ ([["dark", 1280], ["light", 390], ["light", 1280]])) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 860 });
    await page.screenshot({ path: join(screens, `${name}-${colorScheme}-${width}.png`), fullPage: true });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, `${name} is too wide`);
  }
}

/** @type {Record<string, () => Promise<string>>} */
const scenarios = {
  async "starts a task and follows it"() {
    await see(".empty", "No tasks yet");
    await photograph("empty");
    await page.getByRole("link", { name: "Start a task" }).click();
    await page.getByLabel("Checks").fill("sh test.sh");
    await page.getByLabel("Goal").fill("Add CSV export\n\nAccountants want last month's orders in a spreadsheet.");
    await page.keyboard.press("Control+Enter");
    await page.waitForURL(`${base}task-1`);
    await inPlace(async () => {
      await page.getByLabel("Message").fill("A draft");
      await see("#work-1", "accepted");
      await see(".question", "in cents");
      await see("#work-4", "awaits a synthesis");
      await page.keyboard.type(" that stays");
      assert.equal(await page.getByLabel("Message").inputValue(), "A draft that stays");
    });
    return `${await page.locator(".node").count()} items, ${await page.locator(".bar").count()} Runs`;
  },

  async "shows each page at two widths"() {
    await open("task-1");
    await page.setViewportSize({ width: 1180, height: 864 });
    await page.screenshot({ path: join(screens, "readme.png") });
    const other = ["task", "start", "--manual", "--review", "leader", "--tag", "upkeep"];
    for (const goal of ["Upgrade to Python 3.13", "Fix rounding in refunds"]) tenon(...other, goal);
    tenon("task", "complete", "task-2", "--summary", "Nothing had to change.");
    const session = tenon("task", "role", "session", "inspect", "task-1").nativeId;
    const pages = {
      tasks: "", new: "new", task: "task-1", leader: "task-1/leader", delivery: "task-1/delivery", completed: "task-2/delivery",
      candidate: "task-1/work-2", lanes: "task-1/work-4", run: "task-1/run-2?q=rfc", sessions: "sessions",
      session: `sessions/${session}`, missing: "task-9",
    };
    for (const [name, path] of Object.entries(pages)) await open(path).then(() => photograph(name));
    return `screenshots are in ${screens}`;
  },

  async "answers a question"() {
    await inPlace(async () => {
      await see("#needs-task-1", "in cents");
      await press("Decimal amounts");
      await page.locator("#needs-task-1").waitFor({ state: "detached" });
    });
    await page.keyboard.press("j");
    await page.keyboard.press("Enter");
    await page.waitForURL(/task-\d$/);
    await open("task-1");
    await see("#decisions", "Totals are decimal amounts");
    return "the Leader went on from it";
  },

  async "rejects and accepts a Candidate"() {
    await open("task-1/work-2");
    await inPlace(async () => {
      await see(".line.added .k", "return");
      await page.getByLabel("What must change").fill("Double the quotes in a field.");
      // A change elsewhere leaves the form as it is.
      const { title } = tenon("task", "show", "task-1");
      for (const shown of ["Another title", title]) {
        tenon("task", "update", "task-1", "--title", shown);
        await see("h1", shown);
      }
      assert.equal(await page.locator("[data-stale]").count(), 0);
      await press("Reject");
      await see(".line.added", "text.replace");
      await press("Accept");
      await see("#about-candidate-3", "passed");
      await see("#item .badge", "accepted");
    });
    assert.equal(tenon("task", "work", "show", "task-1/work-2").candidate, "task-1/candidate-3");
    return "its Worker mended it, and the checks passed";
  },

  async "follows, searches and steers a Run"() {
    await open(tenon("task", "work", "show", "task-1/work-3").runs[0].id);
    await inPlace(async () => {
      await page.locator(".call summary").first().click();
      await page.locator(".call").nth(await page.locator(".call").count()).waitFor();
      assert.equal(await page.locator(".call[open]").count(), 1);
      await page.getByLabel("Message").fill("Wrap up");
      await press("Steer");
      await see(".reply", "Wrapped up");
      await see(".heading .badge", "completed");
      await page.locator("#composer").waitFor({ state: "detached" });
    });
    await page.keyboard.press("/");
    await page.keyboard.type("COLUMNS = [\n");
    await see(".toolbar", "1 step found");
    assert.equal(await page.evaluate(() => CSS.highlights.get("match")?.size), 1);
    return "an unfolded call stayed so";
  },

  async "outlasts a restart of the Controller"() {
    await open("task-3");
    await inPlace(async () => {
      process.kill(tenon("controller", "status").pid, "SIGKILL");
      tenon("task", "update", "task-3", "--title", "After a kill");
      await see("h1", "After a kill");
      tenon("controller", "stop");
      await see("#trouble", "The Controller was stopped");
      assert.equal(tenon("controller", "status").running, false);
      tenon("task", "update", "task-3", "--title", "After a stop");
      await see("h1", "After a stop");
      await page.locator("#live.good").waitFor();
      await page.locator("#task-pause-task-3 [name=task]").evaluate((it) => it.setAttribute("value", "task-2"));
      await press("Pause");
      await see("output", "task-2 is completed");
      server.kill();
      await see("#trouble", "does not answer");
    });
    await photograph("trouble");
    return "after a kill and after a stop, with no reload";
  },

  async "keeps hostile text inert"() {
    const hostile = "<img src=x onerror=alert(1)><script>alert(2)</script>[a](javascript:alert(3))";
    const text = `${hostile}\n\n![b](http://localhost/b.png) ${"W".repeat(100_000)}`;
    const { id, workspace } = tenon("task", "start", text, "--title", hostile + "W".repeat(200), "--manual");
    const item = tenon("task", "work", "create", id, "--title", hostile, "--objective", text).id;
    writeFileSync(join(workspace[0], "<img src=x onerror=alert(4)>.html"), `${text}\n\u202e\u001b[2J\n`);
    tenon("task", "work", "submit", item, "--summary", hostile);
    for (const path of ["", id, item]) {
      await open(path);
      await see("#page", hostile);
      assert.equal(await page.locator("#page :is(img, script, [href^=javascript])").count(), 0);
      await photograph(`hostile-${path.replace("/", "-")}`);
    }
    return "in titles, briefs, reports, diffs and file names";
  },

  async "gives no cookie to another port"() {
    const other = createServer(({ headers }, response) => response.end(`Cookie: ${headers.cookie}`));
    await once(other.listen(0, "127.0.0.1"), "listening");
    const { port } = /** @type {import("node:net").AddressInfo} */ (other.address());
    await page.goto(`http://127.0.0.1:${port}/task-1`);
    await see("body", "Cookie: undefined");
    // The link also works from a page of another site.
    await page.context().clearCookies();
    page.removeAllListeners("request");
    await page.goto(`http://localhost:${port}/`);
    await page.evaluate((it) => location.assign(it), link);
    await see("h1", "Tasks");
    other.close();
    return "and the link works from another site";
  },
};

try {
  console.log(await scenarios[scenario]());
  assert.deepEqual(faults, []);
} catch (error) {
  await page.screenshot({ path: join(screens, "failure.png"), fullPage: true });
  throw error;
} finally {
  server.kill();
  await browser.close();
}
