// What outlasts a screen, and loading from the server.

import { useEffect, useLayoutEffect, useReducer, useState } from "./view.js";

const values = new Map(), listeners = new Set();
const tell = () => listeners.forEach((listener) => listener());

export const kept = (key) => values.get(key);

export function keep(key, value) {
  values.set(key, value);
  tell();
}

// Everything that is kept about a user, in any space.
export function dropKept(user) {
  for (const key of values.keys()) if (key.includes(`[${JSON.stringify(user)},`)) values.delete(key);
  tell();
}

// Like useState, but it is still there after a visit to another screen.
export function useKept(key, initial) {
  const [, redraw] = useReducer((count) => count + 1, 0);
  useLayoutEffect(() => {
    listeners.add(redraw);
    return () => listeners.delete(redraw);
  }, []);
  return [values.get(key) ?? initial, (value) => keep(key, value)];
}

// Has all that is on screen loaded again.
export const changed = () => keep("changes", (kept("changes") ?? 0) + 1);

// After a change the old data stays until the new has come, but never for other `inputs`.
export function useLoad(load, inputs = []) {
  const [changes] = useKept("changes", 0), [result, setResult] = useState({}), key = JSON.stringify(inputs);
  useEffect(() => {
    let wanted = true;
    load().then((data) => ({ data }), (error) => ({ error })).then((found) => wanted && setResult({ ...found, key }));
    return () => (wanted = false);
  }, [key, changes]);
  return result.key === key ? result : {};
}

export function notify(text) {
  const notice = { text };
  keep("notice", notice);
  setTimeout(() => kept("notice") === notice && keep("notice", {}), 8000);
}
