// What an operator can do, each with its dialog. A "refresh" event on the window asks for fresh data.

import { call, session, signIn } from "./api.js";
import { h } from "./dom.js";
import { KINDS, STEPS, duration, outcomes } from "./words.js";

const TOAST_MS = 6000;
const SPANS_S = [900, 1800, 3600, 7200, 14400, 28800, 86400, 604800];
const HOT_WORK_KINDS = ["rgb", "ir", "flame", "smoke"];
let toastTimer;

export const refresh = () => window.dispatchEvent(new Event("refresh"));

export function toast(text) {
  const element = document.getElementById("toast");
  element.textContent = text;
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => element.replaceChildren(), TOAST_MS);
}

/** A form that shows `submit`'s error and keeps what was typed. */
function form(fields, buttons, submit) {
  const problem = h("p.problem", { role: "alert" });
  let busy = false;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    busy = true;
    try {
      await submit(new FormData(event.target));
      refresh();
    } catch (error) {
      problem.textContent = error.message;
    }
    busy = false;
  };
  return h("form", { onsubmit }, fields, problem, h("div.buttons", {}, buttons));
}

/** Resolves when it closes: to true, unless it was cancelled. */
function ask(title, fields, verb, submit) {
  const cancel = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = h("dialog", { "aria-label": title }, h("h2", {}, title),
    form(fields, [cancel, h("button.primary", {}, verb)], async (data) => {
      await submit(data);
      dialog.close("done");
    }));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue === "done");
  }));
}

const field = (label, control) => h("label.field", {}, label, control);
const choice = (type, name, value, label, more) => h("label.choice", {}, h("input", { type, name, value, ...more }), label);
const noteField = () => field("Note (optional)", h("input", { name: "note", maxlength: 500, autocomplete: "off" }));
const spanField = () => field("For", h("select", { name: "seconds" },
  SPANS_S.map((seconds) => h("option", { value: seconds, selected: seconds === 3600 }, duration(seconds)))));
const timed = (data) => ({ seconds: Number(data.get("seconds")), note: data.get("note") });

export function askToken() {
  const fields = [
    field("Token", h("input", { name: "token", type: "password", required: true, autocomplete: "current-password" })),
    h("p.hint", {}, "Your operator's token, or the one in the file “token” in the agent's state folder."),
    choice("checkbox", "remember", "yes", "Stay signed in on this device"),
  ];
  return ask("Sign in", fields, "Sign in", (data) => signIn(data.get("token").trim(), data.has("remember")));
}

const signedIn = async () => Boolean(session.user) || askToken();

async function send(body, done) {
  await call("POST", "actions", { body });
  toast(done);
}

async function atOnce(body, done) {
  if (!(await signedIn())) return;
  await send(body, done).catch((error) => toast(`Failed: ${error.message}`));
  refresh();
}

async function afterAsking(title, fields, verb, action, done) {
  if (await signedIn()) await ask(title, fields, verb, (data) => send(action(data), done));
}

// The incident is named, so that a page that is out of date cannot act on a newer alarm.
export const acknowledge = ({ zone, incident, step }) =>
  atOnce({ action: "ack", zone, incident }, `Acknowledged the ${STEPS[step].toLowerCase()} in ${zone}`);

export function reset({ zone, incident, state }) {
  const choices = Object.entries(outcomes(state)).map(([value, label]) => choice("radio", "outcome", value, label, { required: true }));
  return afterAsking(`Reset ${zone}`, [h("fieldset", {}, h("legend", {}, "What was it?"), choices), noteField()], "Reset",
    (data) => ({ action: "reset", zone, incident, outcome: data.get("outcome"), note: data.get("note") }), `Reset ${zone}`);
}

/** `target` is {zone} or {sensor}. */
export function shelve(target) {
  const name = target.zone ?? target.sensor;
  const effect = `${target.zone ? "No sensor of this zone raises an" : "This sensor raises no"} alarm until the time is up.`;
  return afterAsking(`Shelve ${name}`, [h("p.hint", {}, effect), spanField(), noteField()], "Shelve",
    (data) => ({ action: "shelve", ...target, ...timed(data) }), `Shelved ${name}`);
}

export function permit({ zone }) {
  const inhibitable = Object.entries(KINDS).filter(([kind]) => kind !== "contact");
  const kinds = inhibitable.map(([kind, label]) => choice("checkbox", "kinds", kind, label, { checked: HOT_WORK_KINDS.includes(kind) }));
  const fields = [h("fieldset.columns", {}, h("legend", {}, "Inhibit these. The others still alarm."), kinds), spanField(), noteField()];
  return afterAsking(`Hot-work permit for ${zone}`, fields, "Start permit", (data) => {
    if (!data.has("kinds")) throw new Error("choose at least one kind of sensor");
    return { action: "permit", zone, kinds: data.getAll("kinds"), ...timed(data) };
  }, `The permit for ${zone} has started`);
}

export function drill({ zone }) {
  const effect = h("p.hint", {}, "Sends a message that is marked as a drill through every channel. Nothing is shut down.");
  return afterAsking(`Drill in ${zone}`, [effect, noteField()], "Send drill",
    (data) => ({ action: "drill", zone, note: data.get("note") }), `The drill for ${zone} is on its way`);
}

export function endShelf(zone, { sensor, kinds }) {
  if (kinds.length) return atOnce({ action: "end_permit", zone }, `The permit for ${zone} has ended`);
  return atOnce({ action: "unshelve", ...(sensor ? { sensor } : { zone }) }, `${sensor ?? zone} is back in service`);
}
