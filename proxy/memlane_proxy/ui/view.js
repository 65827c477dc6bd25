// Templates. A value in one becomes a text node or an attribute, so stored markup stays text.

import htm from "./vendor/htm.js";
import { h } from "./vendor/preact.js";

export const html = htm.bind(h);
export { render } from "./vendor/preact.js";
export { useEffect, useErrorBoundary, useId, useLayoutEffect, useReducer, useRef, useState } from "./vendor/hooks.js";
