// Calls to the server. Addresses are relative, so the app works wherever it is mounted.

import { stored } from "./storage.js";

export const token = stored("localStorage", "token");

/** Sends "reached" for each answer that is a success. */
export const server = new EventTarget();

/** `status` is 0 if the server could not be reached. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** If so, the request may have been carried out all the same. */
  get isOutage() {
    return [0, 503, 504].includes(this.status) || this.fromProxy === true;
  }
}

const unreachable = () => Promise.reject(new ApiError(0, "The server cannot be reached."));

export async function request(path, { headers = {}, bearer = token.get(), ...options } = {}) {
  if (bearer) headers = { ...headers, authorization: `Bearer ${bearer}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(unreachable);
  if (response.ok) {
    server.dispatchEvent(new Event("reached"));
    return response;
  }
  const { status } = response;
  const cause = (await response.json().catch(() => null))?.error;
  const error = new ApiError(status, cause ?? `The server answered ${status}.`);
  throw Object.assign(error, { fromProxy: !cause && status >= 500 });
}

export async function call(method, path, body, options) {
  const json = body && {
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
  };
  return (await request(path, { method, ...json, ...options })).json().catch(unreachable);
}

/** Runs `action`, and says in `node` why it failed. Word of an outage goes when that is over. */
export async function attempt(node, action) {
  node.textContent = "";
  try {
    await action();
  } catch (error) {
    node.textContent = error.message;
    const clear = () => node.textContent === error.message && (node.textContent = "");
    if (error.status === 0 || error.fromProxy) {
      server.addEventListener("reached", clear, { once: true });
    }
  }
}
