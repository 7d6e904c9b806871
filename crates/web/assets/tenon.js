// @ts-check
// The server renders every page. This keeps the one on screen current, sends its forms, and adds keys.

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const light = /** @type {HTMLElement} */ (document.getElementById("live"));
const trouble = /** @type {HTMLElement} */ (document.getElementById("trouble"));

/** @type {EventSource | undefined} */
let source;
/**
 * The page as the server last sent it. It sends a number for a part that it has sent before.
 * @type {string[]}
 */
let parts = [];

/** Follows the page while it can be seen: a browser has only six connections for all its tabs. */
function connect() {
  source?.close();
  if (document.hidden || !("live" in document.body.dataset)) return;
  const stream = (source = new EventSource(location.pathname + location.search));
  stream.addEventListener("page", (event) => {
    /** @type {(string | number)[]} */
    const sent = JSON.parse(event.data);
    parts = sent.map((part) => (typeof part === "number" ? parts[part] : part));
    report("");
    redraw();
  });
  stream.addEventListener("trouble", (event) => report(event.data));
  stream.onerror = () =>
    report(
      stream.readyState === EventSource.CLOSED
        ? "This page's link is no longer valid. Open the one that `tenon web` printed last."
        : "`tenon web` does not answer. This page shows what it last knew.",
    );
}

/** @param {string} problem */
function report(problem) {
  say(trouble, problem);
  light.textContent = problem ? "Not live" : "Live";
  light.className = problem ? "dot bad" : "dot good";
}

/**
 * Shows a sentence of Tenon's, in which backticks mark code.
 * @param {HTMLElement} place
 * @param {string} words
 */
function say(place, words) {
  const code = (/** @type {string} */ textContent) => Object.assign(document.createElement("code"), { textContent });
  place.replaceChildren(...(words ? words.split("`") : []).map((piece, at) => (at % 2 ? code(piece) : piece)));
}

function redraw() {
  const template = document.createElement("template");
  template.innerHTML = parts.join("");
  const next = template.content.firstElementChild;
  if (!next) return;
  const isAtEnd = scrollY + innerHeight >= document.documentElement.scrollHeight - 40;
  localize(next);
  const hadFocus = page.contains(document.activeElement);
  morph(page, next);
  if (hadFocus && !page.contains(document.activeElement)) page.focus({ preventScroll: true });
  document.title = page.dataset.title ?? "";
  markMatches();
  if (isAtEnd && page.querySelector("[data-follow]")) scrollTo(0, document.documentElement.scrollHeight);
}

/**
 * Makes one node like another, and leaves what is the user's: focus, drafts, folds and refusals.
 * @param {Node} old
 * @param {Node} next
 */
function morph(old, next) {
  if (old.isEqualNode(next) || old instanceof HTMLOutputElement) return;
  if (!(old instanceof Element && next instanceof Element)) return void (old.nodeValue = next.nodeValue);
  for (const name of new Set([...old.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  /** @type {Map<string, ChildNode[]>} */
  const spare = new Map();
  for (const child of [...old.childNodes].reverse()) {
    if (!spare.get(key(child))?.push(child)) spare.set(key(child), [child]);
  }
  const pairs = [...next.childNodes].map((child) => ({ child, match: spare.get(key(child))?.pop() }));
  /** @type {Set<Node>} */
  const stale = new Set();
  for (const child of [...spare.values()].flat()) {
    if (child instanceof Element && holdsInput(child)) {
      stale.add(child);
      child.setAttribute("data-stale", "");
    } else child.remove();
  }
  let place = old.firstChild;
  for (const { child, match } of pairs) {
    while (place && stale.has(place)) place = place.nextSibling;
    if (match && match === place) place = place.nextSibling;
    else old.insertBefore(match ?? child, place);
    if (match) morph(match, child);
  }
}

/** @param {Node} node */
function key(node) {
  if (node instanceof HTMLOptionElement) return node.value;
  if (!(node instanceof Element)) return node.nodeName;
  // A form's `id` is its field of that name.
  return node.getAttribute("id") ?? `${node.nodeName}.${node.classList[0] ?? ""}`;
}

/**
 * Whether removing it would lose a draft, or give one another recipient.
 * @param {Element} element
 * @returns {boolean}
 */
function holdsInput(element) {
  if (element instanceof HTMLOptionElement) return element.selected && !!element.form && holdsInput(element.form);
  /** @type {NodeListOf<HTMLInputElement>} */
  const fields = element.querySelectorAll("textarea, input:not([type])");
  return [...fields].some((field) => field.value !== field.defaultValue);
}

const clock = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", hourCycle: "h23" });
const calendar = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/** @param {Element} root */
function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    const isToday = at.toDateString() === new Date().toDateString();
    time.textContent = isToday ? clock.format(at) : `${calendar.format(at)}, ${clock.format(at)}`;
  }
}

/** Marks what was searched for, and unfolds the steps that have it. */
function markMatches() {
  const root = page.querySelector("[data-find]");
  const wanted = root?.getAttribute("data-find")?.trim().toLowerCase();
  if (!root || !wanted || !("highlights" in CSS)) return;
  const marks = new Highlight();
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  for (let node; (node = walker.nextNode()) && marks.size < 2000; ) {
    const text = node.nodeValue ?? "";
    const folded = text.toLowerCase();
    for (let at = -1; (at = folded.indexOf(wanted, at + 1)) >= 0 && marks.size < 2000; ) {
      const endOffset = Math.min(at + wanted.length, text.length);
      marks.add(new StaticRange({ startContainer: node, startOffset: at, endContainer: node, endOffset }));
    }
  }
  CSS.highlights.set("match", marks);
  if (!parts.length) root.querySelectorAll("details").forEach((step) => (step.open = true));
}

document.addEventListener("submit", async (event) => {
  const form = /** @type {HTMLFormElement} */ (event.target);
  const output = form.querySelector("output");
  if (!output) return;
  event.preventDefault();
  if (form.closest("[data-stale]")) return say(output, "This has changed meanwhile. Clear your text to go on.");
  const path = /** @type {HTMLInputElement | null} */ (document.getElementById("path"));
  if (path && path.value !== path.defaultValue) return say(output, "Choose the repository first, to see its checks.");
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return;
  const fields = [...new FormData(form, event.submitter)].map(([name, value]) => [name, String(value)]);
  output.textContent = "";
  form.ariaBusy = "true";
  try {
    const request = { method: "POST", body: new URLSearchParams(fields), headers: { accept: "application/json" } };
    /** @type {{ next?: string, error?: { message: string, hint?: string } }} */
    const { next, error } = await (await fetch(location.pathname, request)).json();
    if (next) return location.assign(new URL(next, document.baseURI));
    if (error) say(output, `${error.message}\n${error.hint ?? ""}`.trim());
    else form.querySelectorAll("textarea, input:not([type])").forEach((it) => Object.assign(it, { value: "" }));
  } catch {
    say(output, "`tenon web` did not answer, so this may or may not have been done.");
  } finally {
    form.ariaBusy = null;
  }
  redraw();
  // An action starts a Controller that was stopped.
  if (trouble.textContent) connect();
});

document.addEventListener("keydown", (event) => {
  const target = /** @type {HTMLElement} */ (event.target);
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) return target.closest("form")?.requestSubmit();
  if (target.matches("input, textarea, select")) return void (event.key === "Escape" && target.blur());
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  /** @type {HTMLElement[]} */
  const rows = Array.from(page.querySelectorAll("[data-row], .node, .steps > details > summary"));
  const at = rows.indexOf(target);
  /** @type {HTMLElement | null} */
  const search = page.querySelector("[type=search]");
  /** @type {Record<string, HTMLElement | null | undefined>} */
  const targets = { j: rows[at + 1], k: rows[at - 1], "/": search };
  if (!targets[event.key]) return;
  event.preventDefault();
  targets[event.key]?.focus();
});

document.addEventListener("input", (event) => {
  if (/** @type {Element} */ (event.target).closest("[data-stale]")) redraw();
});
document.addEventListener("click", (event) => {
  const isInside = /** @type {Element} */ (event.target).closest("output");
  if (!isInside) page.querySelectorAll(".heading output").forEach((refusal) => refusal.replaceChildren());
});
document.getElementById("skip")?.addEventListener("click", () => page.focus());
document.addEventListener("visibilitychange", connect);
localize(page);
markMatches();
const chosen = /** @type {HTMLElement | null} */ (page.querySelector(".parts [aria-current]"));
chosen?.parentElement?.scrollTo(chosen.offsetLeft - 60, chosen.offsetTop - 200);
if (page.querySelector("[data-follow]")) page.querySelector("#composer")?.scrollIntoView({ block: "end" });
connect();
