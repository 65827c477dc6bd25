// What went into one request, why, and what just missed.

import { html } from "../view.js";
import { joined, named, t } from "../words.js";
import { Empty, List, Row, Tag } from "./lists.js";

function entryRow(entry) {
  const origin = entry.shared ? t("target.shared", { name: entry.shared }) : entry.space != null && (entry.space || t("mainSpace"));
  const names = [...entry.components.map((name) => named("component", name)), origin, entry.edited && t("receipt.edited")];
  const tags = names.map((tag) => tag && html`<${Tag}>${tag}<//>`);
  const why = joined(named("why", entry.reason, entry.why), t("receipt.score", { score: entry.score }));
  return html`<${Row} text=${entry.erased ? html`<em class="soft">${t("receipt.erased")}</em>` : entry.text} meta=${[tags, why]} />`;
}

export function statusOf({ status }) {
  const [outcome, ...notes] = status.split("; ");
  return joined(named("status", outcome), ...notes.map((note) => named("note", note)));
}

export const windowOf = ({ tokens_received: received, tokens_sent: sent }) => received != null && t("receipt.window", { received, sent });

function whyEmpty({ status, tokens, tokens_unsent: unsent }) {
  const [outcome, ...notes] = status.split("; ");
  if (tokens || unsent) return t("receipt.notGranted");
  if (notes.includes("reason=context-too-long") || notes.includes("reason=provider-refused")) return t("whyEmpty.refused");
  return named("whyEmpty", outcome, t("whyEmpty.skipped"));
}

export function Receipt({ receipt }) {
  const delay = t("milliseconds", { count: Math.round(Math.max(0, ...Object.values(receipt.timings))) });
  const unsent = receipt.tokens_unsent;
  const size = unsent ? t("receipt.unsent", { count: unsent }) : t("tokens", { count: receipt.tokens });
  return html`<p class="meta">${joined(statusOf(receipt), size, windowOf(receipt), delay)}</p>
    <h2>${t(unsent ? "receipt.wouldInclude" : "receipt.included")}</h2>
    ${receipt.included.length ? html`<${List}>${receipt.included.map(entryRow)}<//>` : html`<${Empty}>${whyEmpty(receipt)}<//>`}
    ${receipt.missed.length > 0 && html`<h2>${t("receipt.missed")}</h2><${List}>${receipt.missed.map(entryRow)}<//>`}`;
}
