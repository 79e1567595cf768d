// Calls to the server. Addresses are relative, so the app works wherever it is mounted.

import { stored } from "./storage.js";

export const token = stored("localStorage", "token");

/** `status` is 0 if the server could not be reached. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export async function request(path, { headers = {}, ...options } = {}) {
  if (token.get()) headers = { ...headers, authorization: `Bearer ${token.get()}` };
  const response = await fetch(`api/${path}`, { ...options, headers }).catch(() => {
    throw new ApiError(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const answer = await response.json().catch(() => null);
  throw new ApiError(response.status, answer?.error ?? `The server answered ${response.status}.`);
}

export async function call(method, path, body) {
  const json = body && {
    body: JSON.stringify(body),
    headers: { "content-type": "application/json" },
  };
  return (await request(path, { method, ...json })).json();
}
