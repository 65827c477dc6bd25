// Calls to the server. The key lives only as long as this tab.

import { errorOf } from "./errors.js";
import { keep, kept } from "./state.js";
import { t } from "./words.js";
import { browserZone } from "./zones.js";

// Milliseconds for which requests wait for the first of their burst.
const PATIENCE = 2000;
// The errors that Memlane itself gives on a route that it relays.
const OWN_CODES = /^(upstream_|store_unavailable|internal_error|invalid_header|route_needs_own_key|request_too_large)/;

export const session = sessionStorage;

// Keys are copied out of chats and documents, which slip in characters that cannot be seen.
export function cleanKey(pasted) {
  const key = pasted.normalize("NFKC").replace(/[\s\p{C}\p{Default_Ignorable_Code_Point}]/gu, "");
  if (/[^\x21-\x7e]/.test(key)) throw new Error(t("error.oddKey"));
  return key;
}

export const trimmed = (name) => name.replace(/^[\s\p{Cf}]+|[\s\p{Cf}]+$/gu, "");

// Returns the error for an answer of Memlane's own. Once it has refused the key, the page sends nothing more with it.
export function failure(status, body) {
  const error = errorOf(status, body);
  if (status === 401) {
    keep("refusal", error);
    dispatchEvent(new Event("refused"));
  }
  return error;
}

const bodyOf = (response) => response.json().catch(() => null);

async function failureOf(response, path) {
  const body = await bodyOf(response);
  const isRelayed = path.startsWith("/v1/");
  const refusesOurKey = response.headers.get("www-authenticate")?.includes('realm="Memlane"');
  if (isRelayed && !refusesOurKey && !OWN_CODES.test(body?.error?.code)) {
    return errorOf(response.status, body, { isFromProvider: true });
  }
  return failure(response.status, body);
}

async function fetched(url, options) {
  try {
    return await fetch(url, options);
  } catch {
    throw new Error(t("error.offline"));
  }
}

// Throws if the server does not take this key.
export async function checkKey(key) {
  const response = await fetched(service.url("/caller"), { headers: { "X-Memory-Key": key } });
  if (!response.ok) throw errorOf(response.status, await bodyOf(response));
}

let firstRead = null;

// A screen loads several things at once. One goes first, so that a key that has ended is sent only once.
async function inTurn(method, send) {
  const isFirst = !firstRead;
  if (!isFirst) await firstRead;
  if (kept("refusal")) throw kept("refusal");

  const answer = send();
  if (isFirst && method === "GET") {
    const timeout = new Promise((resolve) => setTimeout(resolve, PATIENCE));
    firstRead = Promise.race([answer.catch(() => {}), timeout]).then(() => (firstRead = null));
  }
  return answer;
}

// Each is bound to its target for good, so an action cannot reach another memory than the one that it was shown for.
export class Api {
  constructor({ user = "", space = "", shared = "", zone = browserZone, isOwner = false } = {}) {
    Object.freeze(Object.assign(this, { user, space, shared, zone, isOwner, id: JSON.stringify([user, space, shared]) }));
  }

  get name() {
    if (this.shared) return t("target.shared", { name: this.shared });
    return this.space ? t("target.space", this) : t("target.user", this);
  }

  get inAllSpaces() {
    return new Api({ ...this, space: "" });
  }

  get headers() {
    const own = { Key: session.secret, User: encodeURIComponent(this.user), Space: encodeURIComponent(this.space), Timezone: encodeURIComponent(this.zone) };
    return Object.fromEntries(Object.entries(own).flatMap(([name, value]) => (value ? [[`X-Memory-${name}`, value]] : [])));
  }

  url(path, query = {}) {
    const whole = path.startsWith("/v1/") ? path : `/v1/memory${this.shared ? `/shared/${encodeURIComponent(this.shared)}` : ""}${path}`;
    // A browser would take the id ".." for a step up, and so ask for something else.
    if (new URL(whole, location).pathname !== whole) throw new Error(t("error.unreachableId"));
    const given = Object.entries(query).filter(([, value]) => value !== "" && value != null);
    return given.length ? `${whole}?${new URLSearchParams(given)}` : whole;
  }

  async request(method, path, { query, body, headers } = {}) {
    const sent = { method, headers: { "Content-Type": "application/json", ...this.headers, ...headers }, body: body && JSON.stringify(body) };
    const url = this.url(path, query);
    return inTurn(method, async () => {
      const response = await fetched(url, sent);
      if (!response.ok) throw await failureOf(response, path);
      return response;
    });
  }

  async get(path, query) {
    return (await this.request("GET", path, { query })).json();
  }

  async send(method, path, body, headers) {
    return (await this.request(method, path, { body, headers })).json();
  }

  async download() {
    const href = URL.createObjectURL(await (await this.request("GET", "/export")).blob());
    Object.assign(document.createElement("a"), { href, download: `${this.shared || "memory"}.jsonl` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
}

export const service = new Api();
