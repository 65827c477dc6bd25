// Says the server's errors in the page's language.

import { has, named, t } from "./words.js";

// The last name in a place such as "policy.keep_patterns[0]".
const fieldAt = (place) => place?.match(/(\w+)(\[\d+\])*$/)?.[1];

function inOurWords(status, { code, reason, param, limit, message }) {
  const field = fieldAt(param);
  const values = { field: named("field", field, t("field.other")), limit: String(limit), message };
  const mostExactFirst = [`reason.${reason}`, `invalid.${field}`, `error.${code}`];
  const key = mostExactFirst.find(has);
  if (!key) return withDetail(t("error.status", { status: String(status) }), message);

  const isVague = key === "error.invalid_value" && !has(`field.${field}`);
  return isVague ? withDetail(t(key, values), message) : t(key, values);
}

// A provider's codes may have the same names as ours, so its errors go by their status.
function inProvidersWords(status, { message }) {
  return withDetail(named("provider", status, t("provider.other")), message);
}

const withDetail = (sentence, detail) => (detail ? t("error.withDetail", { sentence, detail }) : sentence);

// `body` is the server's answer, if that was JSON.
export function errorOf(status, body, { isFromProvider = false } = {}) {
  const details = body?.error ?? {};
  const message = isFromProvider ? inProvidersWords(status, details) : inOurWords(status, details);
  return Object.assign(new Error(message), { status, code: details.code });
}
