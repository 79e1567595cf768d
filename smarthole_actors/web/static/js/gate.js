// Stands before the app until the server lets this visitor in.

import { call, token } from "./api.js";
import { byId, setText } from "./dom.js";

const RETRY_MS = 2_000;
const TOKEN = /^[!-~]+$/;

const REFUSED = {
  typed: "That token was not accepted.",
  linked: "This link’s token was not accepted. It was renewed, or belongs to another server.",
  damaged: "This link’s token is damaged. Copy the whole link again.",
  kept: "The token that this browser had is no longer accepted.",
};

/** A token that replaces the kept one only once the server has accepted it. */
let offer = null;

/** Takes the token out of the start-up link, so that it is not bookmarked or shown to others. */
export function takeTokenFromLink() {
  const given = tokenIn(location.hash);
  if (given === null) return;
  offer = { given, how: TOKEN.test(given) ? "linked" : "damaged" };
  history.replaceState(null, "", location.pathname + location.search);
}

/** Resolves with the session, however long that takes. `refusal` is why the last one ended. */
export async function signIn(refusal) {
  for (let error = refusal; ; error = null) {
    const how = offer?.how ?? (token.get() && "kept");
    if (error?.status !== 403) {
      try {
        const session = await askForSession();
        showGate(false);
        return session;
      } catch (failure) {
        error = failure;
      }
    }
    explain(error, how);
    await nextAttempt(![401, 403].includes(error.status));
  }
}

export async function askForSession() {
  if (offer && TOKEN.test(offer.given)) {
    const bearer = offer.given;
    try {
      await call("GET", "session", null, { bearer });
      token.set(bearer);
    } catch (error) {
      if (error.status !== 401) throw error;
    }
  }
  offer = null;
  return call("GET", "session");
}

function explain({ status, message }, how) {
  const [title, text] = {
    401: ["Sign in", "Open the sign-in link that the server gave you, or enter its token."],
    403: ["No access", message],
  }[status] ?? ["Waiting for the server", message];
  setText(byId("gate-title"), title);
  setText(byId("gate-text"), text);
  setText(byId("gate-error"), (status === 401 && REFUSED[how]) || "");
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

/** Waits for a token to be typed, linked to or given to another tab. */
function nextAttempt(byItself) {
  const waiting = new AbortController();
  const options = { signal: waiting.signal };
  return new Promise((resolve) => {
    const submit = (event) => {
      event.preventDefault();
      const text = byId("gate-token").value.trim();
      offer = { given: tokenIn(text) ?? text, how: "typed" }; // The whole link will do.
      resolve();
    };
    byId("gate-form").addEventListener("submit", submit, options);
    window.addEventListener("hashchange", () => resolve(), options);
    window.addEventListener("storage", ({ key }) => key === token.key && resolve(), options);
    if (byItself) setTimeout(resolve, RETRY_MS);
  }).finally(() => waiting.abort());
}

function tokenIn(link) {
  const fragment = /#(token=.*)/.exec(link)?.[1];
  return fragment ? new URLSearchParams(fragment.replaceAll("+", "%2B")).get("token") : null;
}
