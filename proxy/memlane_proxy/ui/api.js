// Calls to the server. The key lives only as long as this tab.

export const session = sessionStorage;

export async function request(method, path, body, more = {}) {
  const named = { Key: session.secret, User: encodeURIComponent(session.user ?? ""), Space: encodeURIComponent(session.space ?? "") };
  const headers = { "Content-Type": "application/json", ...more };
  for (const [name, value] of Object.entries(named)) if (value) headers[`X-Memory-${name}`] = value;
  const response = await fetch(`/v1${path}`, { method, headers, body: body && JSON.stringify(body) });
  if (response.ok) return response;
  const message = (await response.json().catch(() => ({}))).error?.message;
  throw Object.assign(new Error(message ?? `The server answered ${response.status}.`), { status: response.status });
}

export const api = async (method, path, body) => (await request(method, `/memory${path}`, body)).json();
