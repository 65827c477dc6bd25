// Strings, numbers and dates in the browser's language. The strings are in strings/.

import { inZone } from "./zones.js";

const LANGUAGES = ["en", "zh"];
const locale = navigator.languages.find((tag) => LANGUAGES.includes(tag.split("-")[0])) ?? "en";
const language = locale.split("-")[0];
const strings = await (await fetch(`/ui/strings/${language}.json`)).json();
const plurals = new Intl.PluralRules(locale);
document.documentElement.lang = language === "zh" ? "zh-Hans" : language;

export const number = (value) => value.toLocaleString(locale, { maximumFractionDigits: 2 });
export const dollars = (amount) => amount.toLocaleString(locale, { style: "currency", currency: "USD", maximumFractionDigits: amount < 1 ? 4 : 2 });
export const quantity = (amount, unit) => `${amount.toLocaleString(locale, { maximumFractionDigits: 6 })} ${unit ?? ""}`.trim();
export const joined = (...parts) => parts.filter(Boolean).join(" · ");

// A string with several forms is chosen by `count`.
export function t(key, values = {}) {
  const forms = strings[key];
  const form = typeof forms === "string" ? forms : (forms[plurals.select(values.count)] ?? forms.other);
  return form.replace(/\{(\w+)\}/g, (_, name) => (typeof values[name] === "number" ? number(values[name]) : values[name]));
}

export const has = (key) => Object.hasOwn(strings, key);

// For a code from the server, which may be newer than these strings.
export const named = (kind, code, otherwise = code) => (has(`${kind}.${code}`) ? t(`${kind}.${code}`) : otherwise);

// A time is ISO text, or seconds since the epoch.
export function moment(time, zone) {
  const [date, timeZone] = inZone(new Date(typeof time === "number" ? 1000 * time : time), zone);
  return date.toLocaleString(locale, { dateStyle: "medium", timeStyle: "short", timeZone });
}

// A time has the user's own offset if Memlane knew it, and a bare date is midnight in UTC. Any other needs the zone.
export function day(time, zone, style = { dateStyle: "medium" }) {
  const isLocal = !time.endsWith("+00:00") || time.includes("T00:00:00+");
  const [date, timeZone] = isLocal ? [new Date(time.slice(0, 10)), "UTC"] : inZone(new Date(time), zone);
  return date.toLocaleDateString(locale, { ...style, timeZone });
}
