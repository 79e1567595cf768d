// Starts the page: signs in, opens the visitor's chat, and switches between the two views.

import { call } from "./api.js";
import { Chat } from "./chat.js";
import { ChatPage } from "./chat-page.js";
import { byId } from "./dom.js";
import { signIn, takeTokenFromLink } from "./gate.js";
import { SettingsPage } from "./settings-page.js";

takeTokenFromLink();
window.addEventListener("hashchange", takeTokenFromLink);

const session = await signIn();
const key = new URLSearchParams(location.search).get("chat") || session.key;
const chat = new Chat(key);
const chatPage = new ChatPage(chat, key, session.user ?? key, { onShow: leaveSettings });
const settingsPage = new SettingsPage({ onChange: refreshSession });

function showSession({ operator, needs_model }) {
  for (const node of document.querySelectorAll("[data-for-operator]")) node.hidden = !operator;
  chatPage.needsModel = needs_model;
}

function refreshSession() {
  call("GET", "session").then(showSession, () => {});
}

function route() {
  const inSettings = location.hash === "#settings";
  byId("chat").hidden = inSettings;
  byId("settings").hidden = !inSettings;
  byId("settings-link").ariaCurrent = inSettings ? "page" : null;
  document.title = inSettings ? "Settings · SmartHole" : "SmartHole";
  if (inSettings) settingsPage.load();
  (inSettings ? byId("settings-title") : chatPage).focus();
}

function leaveSettings() {
  if (location.hash === "#settings") history.pushState(null, "", "#");
  route();
}

window.addEventListener("hashchange", route);
window.addEventListener("focus", refreshSession);
chat.addEventListener("load", refreshSession);
showSession(session);
for (;;) {
  route();
  const next = await signIn(await chat.follow());
  if (next.key !== session.key || next.user !== session.user) location.reload();
}
