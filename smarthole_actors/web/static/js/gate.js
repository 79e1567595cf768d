// Stands before the app until the server lets this visitor in.

import { call, token } from "./api.js";
import { byId, setText } from "./dom.js";

const RETRY_MS = 2_000;
const TOKEN = /^[!-~]+$/;

/** Takes the token out of the start-up link, so that it is not bookmarked or shown to others. */
export function takeTokenFromLink() {
  const given = tokenIn(location.hash);
  if (given === null) return;
  if (TOKEN.test(given)) token.set(given);
  history.replaceState(null, "", location.pathname + location.search);
}

/** Resolves with the session, however long that takes. `refusal` is why the last one ended. */
export async function signIn(refusal) {
  let typed = false;
  for (let error = refusal; ; error = null) {
    if (error?.status !== 403) {
      try {
        const session = await call("GET", "session");
        showGate(false);
        return session;
      } catch (failure) {
        error = failure;
      }
    }
    explain(error, typed);
    typed = await nextAttempt(![401, 403].includes(error.status));
  }
}

function explain({ status, message }, typed) {
  const [title, text] = {
    401: ["Sign in", "Open the sign-in link that the server gave you, or enter its token."],
    403: ["No access", message],
  }[status] ?? ["Waiting for the server", message];
  setText(byId("gate-title"), title);
  setText(byId("gate-text"), text);
  setText(byId("gate-error"), typed && status === 401 ? "That token was not accepted." : "");
  byId("gate-home").hidden = status !== 403 || !location.search;
  byId("gate-form").hidden = status !== 401;
  showGate(true);
  byId("gate-token").select();
}

function showGate(shown) {
  byId("gate").hidden = !shown;
  byId("app").hidden = shown;
  if (!shown) byId("gate-form").reset();
}

/** Waits for a token to be typed, linked to or given to another tab. True if it was typed. */
function nextAttempt(byItself) {
  const waiting = new AbortController();
  const options = { signal: waiting.signal };
  return new Promise((resolve) => {
    const submit = (event) => {
      event.preventDefault();
      const text = byId("gate-token").value.trim();
      const given = tokenIn(text) ?? text; // The whole link will do.
      token.set(TOKEN.test(given) ? given : "");
      resolve(true);
    };
    byId("gate-form").addEventListener("submit", submit, options);
    window.addEventListener("hashchange", () => resolve(false), options);
    window.addEventListener("storage", ({ key }) => key === token.key && resolve(false), options);
    if (byItself) setTimeout(resolve, RETRY_MS, false);
  }).finally(() => waiting.abort());
}

function tokenIn(link) {
  const fragment = /#(token=.*)/.exec(link)?.[1];
  return fragment ? new URLSearchParams(fragment.replaceAll("+", "%2B")).get("token") : null;
}
