// Pieces that several pages show.

import { acknowledge, reset } from "./actions.js";
import { h, icon } from "./dom.js";
import { KINDS, STEPS, amount, clock, count, duration, percent, plain, shelfText, traced } from "./words.js";

export const link = (page, id) => `#/${page}/${encodeURIComponent(id)}`;

export const badge = (tone, text, symbol = tone) => h(`span.badge.${tone}`, {}, icon(symbol), text);

export function healthBadge(sensor) {
  if (sensor.health === "faulty") return badge("faulty", `Faulty${sensor.reason ? `: ${plain(sensor.reason)}` : ""}`);
  if (sensor.suppressed) return badge("paused", { shelved: "Shelved", permit: "Under permit", test: "In test" }[sensor.suppressed]);
  if (sensor.health === "warming") return badge("paused", "Warming up", "stale");
  if (sensor.age === null) return badge("paused", "No reading yet", "stale");
  return badge("normal", "Healthy");
}

export function frame(sensor, status) {
  // A new address each second, so that the browser asks again.
  const query = new URLSearchParams({ sensor, at: status.time.slice(0, 19) });
  return h("img.frame", { src: `api/frame?${query}`, alt: `Latest frame from ${sensor}`, "data-key": sensor });
}

export function table(headings, rows) {
  const cells = (row) => row.map((cell, n) => h("td", { "data-label": headings[n] }, h("span", {}, cell)));
  return h("table", {},
    h("thead", {}, h("tr", {}, headings.map((heading) => h("th", { scope: "col" }, heading)))),
    h("tbody", {}, rows.map((row) => h("tr", {}, cells(row)))));
}

/** How a zone's watch differs from the usual. */
export function caveats(zone, withShelves = true) {
  const more = zone.faulty_count - zone.faulty.length;
  const items = [
    ...zone.faulty.map((sensor) => h("li.faulty", {}, icon("faulty"), `${sensor.sensor} is faulty: ${plain(sensor.reason)}`)),
    more > 0 && h("li.faulty", {}, icon("faulty"), `and ${count(more, "more sensor")}`),
    zone.unheard_count > 0 && h("li", {}, icon("stale"), `${zone.unheard_count} of ${count(zone.sensor_count, "sensor")} not heard from yet`),
    zone.sensitivity !== "normal" && h("li", {}, icon("dial"), `Sensitivity is ${zone.sensitivity}`),
    ...(withShelves ? zone.shelves : []).map((shelf) => h("li", {}, icon("paused"), shelfText(shelf))),
  ].filter(Boolean);
  return items.length > 0 && h("ul.caveats", {}, items);
}

function witness(sensor) {
  const seen = sensor.measure === "score" ? "sure of fire" : sensor.measure === "binary" ? "" : `level ${amount(sensor, sensor.alarm_at)}`;
  return h("li", { title: sensor.sensor },
    h("span.kind", {}, KINDS[sensor.kind]), h("b", {}, amount(sensor, traced(sensor))), h("small", {}, seen));
}

const CLEARED = {
  fire: "The evidence has cleared. The alarm stays until someone resets it.",
  urgent: "The evidence has cleared. Acknowledge to close it, or reset it to record what it was.",
};

function alarmButtons(zone) {
  return [
    zone.acknowledged ? h("span.done", {}, icon("normal"), "Acknowledged")
      : h("button.primary", { onclick: () => acknowledge(zone), "aria-label": `Acknowledge the ${STEPS[zone.step].toLowerCase()} in ${zone.zone}` }, "Acknowledge"),
    zone.cleared && h("button.reset", { onclick: () => reset(zone) }, "Reset…"),
  ];
}

/** Where, why, how sure and since when. `alone` is for the zone's own page. */
export function zoneCard(zone, status, alone = false) {
  const lasted = duration((Date.parse(status.time) - Date.parse(zone.since)) / 1000);
  const trouble = zone.state !== "normal";
  const buttons = [zone.incident && alarmButtons(zone), !alone && h("a.button", { href: link("zone", zone.zone) }, "Details"),
    alone && zone.incident && h("a.button", { href: link("incident", zone.incident) }, "Incident")].filter(Boolean);
  return h(`article.card.${zone.step}`, { "data-key": zone.zone },
    h("div.story", {},
      h("p.state", {}, icon(zone.step), h("strong", {}, STEPS[zone.step]), h("span.since", {}, `for ${lasted}, since ${clock(zone.since)}`)),
      h(alone ? "h1" : "h2", {}, zone.zone),
      h("p.reason", {}, zone.reason, trouble && zone.state !== "blind" && h("span.belief", {}, ` · belief ${percent(zone.belief)}`)),
      zone.cleared && h("p.cleared", {}, CLEARED[zone.step]),
      trouble && zone.alarmed.length > 0 && h("ul.witnesses", { "aria-label": "Evidence" }, zone.alarmed.map(witness)),
      caveats(zone, !alone),
      buttons.length > 0 && h("div.buttons", {}, buttons)),
    !alone && zone.camera && zone.state !== "blind" && frame(zone.camera, status));
}
