// Shows the view that the address names, and keeps it current.

import { takeFiles } from "./attach.js";
import { withoutSurprises } from "./clicks.js";
import { restoreDrafts } from "./drafts.js";
import { send } from "./forms.js";
import { loadImages } from "./images.js";
import { morphChildren } from "./morph.js";

const REVISION = "Lulu-Revision";
const STOPPED = "Lulu is not running at this address any more. If you have started it again, open the new link that it printed.";
const TYPING_MILLISECONDS = 150;
const page = document.getElementById("page");
const banner = document.getElementById("banner");
const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

const scrolled = new Map(); // How far down each view was when the user left it.
history.scrollRestoration = "manual";

let following = new AbortController();
let shown = null; // The address of the view on the page.
let paused = false;
let held = null; // The latest entry of a list that holds still, since the user is in it.
let typing;

function ask(path, options, token = localStorage.getItem("token")) {
  const zone = `${Intl.DateTimeFormat().resolvedOptions().timeZone} ${-new Date().getTimezoneOffset()}`;
  const headers = { ...options.headers, Authorization: `Bearer ${token}`, "Lulu-Time-Zone": zone };
  // The browser's cache would hold this back for as long as another window waits for the same view.
  return fetch(path, { ...options, headers, cache: "no-store" });
}

// The server answers when it has a revision other than ours. A hidden tab stops asking, since a browser allows
// only a few connections to one server. A paused one asks only until what the user started has ended.
async function follow() {
  following.abort();
  const { signal } = (following = new AbortController());
  const view = location.hash.slice(2) || "plugins";
  if (view !== shown) held = null;
  const path = `/view/${view}${held ? `${view.includes("?") ? "&" : "?"}held=${held}` : ""}`;
  let revision = "";
  do {
    try {
      const response = await ask(path, { signal, headers: { [REVISION]: revision } });
      const html = await response.text();
      document.getElementById("locked").hidden = !(page.hidden = response.status === 401);
      if (page.hidden) return banner.replaceChildren();
      if (!(revision = response.headers.get(REVISION))) throw new Error(html);
      const fresh = new DOMParser().parseFromString(html, "text/html").body;
      await loadImages(fresh, (image) => ask(image, { signal }));
      if (!signal.aborted) show(view, fresh, response.ok);
      await pause(50);
    } catch (error) {
      if (signal.aborted) return;
      banner.textContent = error instanceof TypeError ? STOPPED : "This page could not be drawn. Lulu's terminal says why.";
      revision = "";
      await pause(2000);
    }
  } while (!signal.aborted && !document.hidden && (!paused || page.querySelector(".working, [data-unfinished]")));
}

function show(view, fresh, ok) {
  // Trouble often passes, as when a file is half saved, so it does not replace what the user was typing into.
  banner.textContent = view === shown && !ok && page.querySelector("form") ? fresh.querySelector("main p").textContent : "";
  if (banner.textContent) return;
  if (view === shown) withoutSurprises(() => update(fresh));
  else arrive(view, fresh);
  shown = view;
  document.title = `${page.querySelector("h1").textContent} · Lulu`;
}

function arrive(view, fresh) {
  scrolled.set(shown, scrollY);
  page.replaceChildren(...fresh.childNodes);
  drawPause();
  restoreDrafts(page);
  scrollTo(0, (history.state?.wasShown && scrolled.get(view)) || 0); // Back and Forward return to the place.
  history.replaceState({ wasShown: true }, "");
  const first = page.querySelector("[data-focus]") ?? (shown && page.querySelector("main"));
  first?.focus({ preventScroll: true });
  showEnd();
  showEndAfterImages();
  page.querySelector("form[data-auto]")?.requestSubmit();
}

function update(fresh) {
  const thread = page.querySelector("[data-follow]");
  const atEnd = thread && thread.scrollHeight - thread.scrollTop - thread.clientHeight < 80;
  const asked = page.querySelector(".question");
  const around = [];
  for (let node = document.activeElement; page.contains(node); node = node.parentElement) around.push(node);
  morphChildren(page, fresh);
  if (atEnd) thread.scrollBy(0, 1e9);
  if (atEnd) showEndAfterImages();
  if (page.querySelector(".question") !== asked) showFromItsStart(page.querySelector(".question"));
  // Where the focused button has gone, the keyboard carries on from what held it.
  const kept = around.find((node) => node.isConnected);
  if (kept && kept !== around[0]) {
    const holder = (kept.matches("main") && page.querySelector(".permission.waiting")) || kept;
    if (!holder.hasAttribute("tabindex")) holder.tabIndex = -1;
    holder.focus({ preventScroll: true });
  }
}

function showEnd() {
  page.querySelector("[data-follow]")?.scrollBy(0, 1e9);
  showFromItsStart(page.querySelector("[data-follow] .question"));
}

// An image takes up no room until it has loaded.
function showEndAfterImages() {
  for (const image of page.querySelectorAll("[data-follow] img")) if (!image.complete) image.onload = showEnd;
}

function showFromItsStart(question) {
  question?.scrollIntoView({ block: "start" });
}

function search(form) {
  const given = new URLSearchParams([...new FormData(form)].filter(([, value]) => value));
  shown = `${form.dataset.view}${given.size ? `?${given}` : ""}`; // It is the same page, so the focus stays.
  history.replaceState(history.state, "", `#/${shown}`);
  held = null; // A new search looks at everything, so the list cannot hold still until it is drawn again.
  page.querySelector("[data-latest]")?.removeAttribute("data-latest");
  follow();
}

function holdListIfInIt() {
  const latest = page.querySelector("[data-latest]:is(:hover, :has(:focus-visible, details[open]))")?.dataset.latest;
  if (Boolean(latest) === Boolean(held)) return;
  held = latest;
  if (!paused) follow();
}

function drawPause() {
  document.getElementById("pause").textContent = paused ? "Paused. Resume" : "Pause live updates";
  page.toggleAttribute("data-paused", paused);
}

// Storage belongs to this port alone. The token leaves the address bar, so that it is not shown or bookmarked.
const token = new URLSearchParams(location.search).get("token");
if (token) {
  // An old link must not replace a token that works.
  const isOld = localStorage.getItem("token") && (await ask("/view/plugins", {}, token)).status === 401;
  if (!isOld) localStorage.setItem("token", token);
  history.replaceState(null, "", `/${location.hash}`);
}
addEventListener("hashchange", follow);
takeFiles(ask, () => paused && follow());
addEventListener("submit", async (event) => {
  event.preventDefault();
  if (event.target.dataset.view) return search(event.target);
  await send(event.target, event.submitter, ask);
  if (paused) follow();
});
addEventListener("input", ({ target: { form } }) => {
  if (!form?.dataset.view) return;
  clearTimeout(typing);
  typing = setTimeout(() => form.isConnected && search(form), TYPING_MILLISECONDS);
});
addEventListener("click", (event) => {
  if (event.target.id !== "pause") return;
  paused = !paused;
  drawPause();
  if (paused) following.abort();
  else follow();
});
for (const type of ["pointerover", "focusin"]) addEventListener(type, holdListIfInIt);
document.addEventListener("visibilitychange", () => (document.hidden ? following.abort() : paused || follow()));
follow();
