// Numbers, times and the API's names, as people read them.

export const KINDS = { rgb: "Camera", ir: "Thermal", smoke: "Smoke", gas: "Gas", flame: "Flame", heat: "Heat", contact: "Contact" };
export const STEPS = { fire: "Fire", urgent: "Urgent warning", warning: "Warning", blind: "Blind", normal: "Normal" };
export const OUTCOMES = { real: "Real fire", false_alarm: "False alarm", drill: "Drill" };
/** An urgent warning may be real and no fire. */
export const outcomes = (state) => (state === "warning" ? { ...OUTCOMES, real: "Real danger" } : OUTCOMES);
const UNITS = { degC: "°C", degF: "°F", "ug/m3": "µg/m³" };

const digits = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
const timeOfDay = new Intl.DateTimeFormat(undefined, { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
const day = new Intl.DateTimeFormat(undefined, { day: "numeric", month: "short", year: "numeric" });

export const number = (value) => digits.format(value);
export const percent = (share) => (share == null ? "–" : `${Math.round(share * 100)}%`);
export const plain = (name) => name.replaceAll("_", " ");
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/** With the date, unless it is today. */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return today ? timeOfDay.format(date) : `${day.format(date)}, ${timeOfDay.format(date)}`;
}

export function duration(seconds) {
  if (seconds < 90) return `${Math.max(Math.round(seconds), 0)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.round(seconds / 3600)} h` : `${Math.round(seconds / 86400)} days`;
}

/** A value on the scale of the sensor's trace. */
export function amount(sensor, value) {
  if (value == null) return "–";
  if (sensor.measure === "score") return percent(value);
  if (sensor.measure === "binary") return value ? "alarm" : "clear";
  return `${number(value)} ${UNITS[sensor.unit] ?? sensor.unit ?? ""}`.trim();
}

export const traced = (sensor) => (sensor.measure === "score" ? sensor.p_fire : sensor.value);

export function shelfText(shelf) {
  const kinds = shelf.kinds.map((kind) => KINDS[kind].toLowerCase()).join(", ");
  const what = kinds ? `Hot-work permit (${kinds})` : `${shelf.sensor ?? "Whole zone"} shelved`;
  return `${what} until ${clock(shelf.until)}, by ${shelf.by}${shelf.note ? `: ${shelf.note}` : ""}`;
}
