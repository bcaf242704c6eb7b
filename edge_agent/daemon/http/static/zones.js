// The front page: every zone, worst first.

import { refresh } from "./actions.js";
import { h, icon } from "./dom.js";
import { badge, caveats, link, zoneCard } from "./parts.js";
import { count, number } from "./words.js";

const PAGE = 60;
const SEARCH_FROM = 12;

/** Which zones the agent is asked for. */
export const listing = { search: "", limit: PAGE };

function change(values) {
  Object.assign(listing, values);
  refresh();
}

function tile(zone) {
  return h("a.tile", { href: link("zone", zone.zone), "data-key": zone.zone },
    h("b", {}, zone.zone), h("span.quiet", {}, `Normal · ${count(zone.sensor_count, "sensor")}`), caveats(zone));
}

function tally({ counts }) {
  return h("p.tally", {},
    counts.fire > 0 && badge("fire", `${number(counts.fire)} on fire`),
    counts.urgent > 0 && badge("urgent", count(counts.urgent, "urgent warning")),
    counts.warning > counts.urgent && badge("warning", count(counts.warning - counts.urgent, "warning")),
    counts.blind > 0 && badge("blind", `${number(counts.blind)} blind`),
    counts.faulty > 0 && badge("faulty", count(counts.faulty, "faulty sensor")),
    counts.shelved > 0 && badge("paused", `${number(counts.shelved)} with a shelf or permit`),
    h("span.quiet.total", {}, `${count(counts.zones, "zone")}, ${count(counts.sensors, "sensor")}`));
}

/** Says that all is well only if the agent can know it. */
function calm(status, stale) {
  const unsure = stale || !status.broker_connected;
  const text = unsure ? "State unknown" : status.counts.zones ? "All zones normal" : "No sensors are set up";
  return h("h1.calm", {}, icon(unsure ? "stale" : "normal"), text);
}

export const zonesPage = {
  view({ status, stale }) {
    const { counts, zones, matching } = status;
    const onInput = (event) => change({ search: event.target.value.trim(), limit: PAGE });
    return [
      counts.normal === counts.zones ? calm(status, stale) : h("h1.unseen", {}, "Zones, worst first"),
      h("div.toolbar", {}, tally(status),
        counts.zones >= SEARCH_FROM && h("input", { type: "search", placeholder: "Find a zone", "aria-label": "Find a zone", value: listing.search, oninput: onInput })),
      h("div.cards", {}, zones.filter((zone) => zone.state !== "normal").map((zone) => zoneCard(zone, status))),
      h("div.tiles", {}, zones.filter((zone) => zone.state === "normal").map(tile)),
      listing.search !== "" && matching === 0 && h("p.empty", {}, `No zone's name holds “${listing.search}”.`),
      matching > zones.length && h("p.more", {}, h("span.quiet", {}, `The worst ${number(zones.length)} of ${number(matching)}`),
        h("button", { onclick: () => change({ limit: listing.limit * 3 }) }, "Show more")),
    ];
  },
};
