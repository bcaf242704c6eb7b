// Follows the agent, and draws the page that the address names.

import { askToken, refresh, toast } from "./actions.js";
import { call, resume, session, signIn, signOut } from "./api.js";
import { demoPanel } from "./demo.js";
import { h, icon, patch } from "./dom.js";
import { incidentPage, incidentsPage } from "./incidents.js";
import { link } from "./parts.js";
import { STEPS, clock, count, duration } from "./words.js";
import { zonePage } from "./zone.js";
import { listing, zonesPage } from "./zones.js";

const STALE_MS = 5000; // the agent answers within 1.5 s even if nothing has happened
const PAUSE_MS = 200;
const RETRY_MS = 1000;
const ALARMS_NAMED = 3;
const PAGES = new Map([["zone", zonePage], ["history", incidentsPage], ["incident", incidentPage]]);

const state = { page: zonesPage, id: "", status: null, data: null, missing: null, demo: null, heard: 0, error: null };
const alarmsShown = new Set();
let following = new AbortController();

const isStale = () => state.error !== null || Date.now() - state.heard > STALE_MS;
const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Asks again and again, until a newer call takes over. The agent holds each request until something happens. */
async function follow() {
  following.abort();
  const { signal } = (following = new AbortController());
  for (let after = ""; !signal.aborted; ) {
    try {
      await resume();
      const query = { after, ...(state.page === zonesPage ? listing : { limit: ALARMS_NAMED + 1 }) };
      const status = await call("GET", "status", { query, signal });
      const [loaded, demo] = await Promise.all([loadPage(status, signal), status.demo ? call("GET", "demo", { signal }) : null]);
      if (signal.aborted) return;
      Object.assign(state, loaded, { status, demo, heard: Date.now(), error: null });
      after = status.revision;
    } catch (error) {
      if (signal.aborted) return;
      Object.assign(state, { error }, error.status === 401 && { status: null });
      after = "";
    }
    draw();
    await sleep(state.error ? RETRY_MS : PAUSE_MS);
  }
}

async function loadPage(status, signal) {
  try {
    return { data: (await state.page.load?.({ id: state.id, status, signal })) ?? status, missing: null };
  } catch (error) {
    if (error.status !== 404 && error.status !== 400) throw error;
    return { data: null, missing: error.message };
  }
}

function header(stale) {
  const inHistory = state.page === incidentsPage || state.page === incidentPage;
  const leave = () => signOut().then(refresh, (error) => toast(`Failed: ${error.message}`));
  return h("header.top", {},
    h("b.site", {}, state.status?.site ?? "Fire detection"),
    state.status && h(`span.pulse${stale ? ".stopped" : ""}`, {}, stale ? "Stale" : "Live"),
    h("nav", {}, h("a", { href: "#/", "aria-current": !inHistory && "page" }, "Zones"), h("a", { href: "#/history", "aria-current": inHistory && "page" }, "History")),
    session.user ? h("button.account", { onclick: leave, title: `Signed in as ${session.user.name}` }, "Sign out") : h("button.account", { onclick: askToken }, "Sign in"));
}

const totals = ({ fire, urgent }) => [fire && `${count(fire, "zone")} on fire`, urgent && count(urgent, "urgent warning")].filter(Boolean).join(", ");

/** The worst step, and where. */
function headline(status, alarms) {
  if (!alarms.length) return status?.counts.warning ? "Warning" : "";
  const worst = alarms.filter((zone) => zone.step === alarms[0].step);
  return `${alarms[0].step.toUpperCase()} in ${worst.slice(0, ALARMS_NAMED).map((zone) => zone.zone).join(", ")}`;
}

function banners(status, stale, alarms) {
  const { broker, ...faults } = status.faults;
  const elsewhere = state.page === zonesPage ? [] : alarms.filter((zone) => state.page !== zonePage || zone.zone !== state.id);
  return [
    stale && h("p.banner.stale", { role: "alert", "data-key": "stale" }, icon("stale"), h("span", {}, h("b", {}, "Stale: no contact with the agent. "),
      `This is how things stood at ${clock(status.time)}, `, h("span", { "aria-hidden": "true" }, `${duration((Date.now() - state.heard) / 1000)} ago.`))),
    elsewhere.slice(0, ALARMS_NAMED).map((zone) => h(`a.banner.${zone.step}`, { href: link("zone", zone.zone), "data-key": `alarm ${zone.zone}` }, icon(zone.step),
      h("span", {}, h("b", {}, `${STEPS[zone.step]} in ${zone.zone}: `), zone.reason))),
    elsewhere.length > ALARMS_NAMED && h(`a.banner.${alarms[0].step}`, { href: "#/" }, icon(alarms[0].step), h("b", {}, totals(status.counts))),
    !status.broker_connected && h("p.banner.faulty", {}, icon("faulty"), h("span", {}, h("b", {}, "The broker is not connected, so no sensor is heard. "), broker)),
    Object.entries(faults).map(([part, why]) => h("p.banner.faulty", {}, icon("faulty"), h("span", {}, h("b", {}, `Fault in ${part}: `), why))),
  ];
}

function content(stale) {
  const { status, data, missing, error } = state;
  if (status && data) return state.page.view({ status, data, stale });
  if (error?.status === 401) return h("div.empty", {}, h("h1", {}, "This console needs a token"), h("button.primary", { onclick: askToken }, "Enter token"));
  return h("p.empty", {}, missing ?? error?.message ?? "Loading…");
}

function draw() {
  const { status } = state;
  const stale = Boolean(status) && isStale();
  const alarms = status?.zones.filter((zone) => zone.urgent) ?? [];
  const focused = document.activeElement;
  patch(document.getElementById("app"), h("div", {},
    header(stale),
    h("div.banners", {}, status && banners(status, stale, alarms)),
    h(`main${stale ? ".is-stale" : ""}`, { tabindex: -1, "data-key": "main" }, content(stale)),
    status && state.demo && demoPanel(state.demo)));
  // An element that has changed places has lost the focus.
  if (focused !== document.activeElement && focused?.isConnected) focused.focus({ preventScroll: true });

  const alarm = headline(status, alarms);
  document.title = [stale && "STALE", alarm, status?.site, "Fire detection"].filter(Boolean).join(" · ");
  const announcer = document.getElementById("announcer");
  if (announcer.textContent !== alarm) announcer.textContent = alarm;
  // A new alarm must not appear above the part of the page that is in view.
  const keys = alarms.map((zone) => `${zone.step} ${zone.incident}`);
  if (keys.some((key) => !alarmsShown.has(key))) window.scrollTo(0, 0);
  keys.forEach((key) => alarmsShown.add(key));
}

async function route() {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token) {
    history.replaceState(null, "", "#/");
    await signIn(token, false).catch((error) => toast(`Not signed in: ${error.message}`));
  }
  const [, name, id = ""] = location.hash.split("/");
  // Unlike decodeURIComponent, this takes a mistyped address without throwing.
  Object.assign(state, { page: PAGES.get(name) ?? zonesPage, id: new URLSearchParams(`id=${id}`).get("id"), data: null, missing: null });
  draw();
  window.scrollTo(0, 0);
  follow();
}

window.addEventListener("refresh", follow);
window.addEventListener("hashchange", () => route().then(() => document.querySelector("main").focus({ preventScroll: true })));
// A phone that wakes shows an old picture, and must say so before the network is back.
document.addEventListener("visibilitychange", () => document.hidden || (draw(), follow()));
setInterval(() => isStale() && draw(), 1000);
route();
