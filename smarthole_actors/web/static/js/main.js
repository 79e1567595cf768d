// Starts the page: signs in, opens the visitor's chat, and switches between the views.

import { Chat } from "./chat.js";
import { ChatPage } from "./chat-page.js";
import { byId } from "./dom.js";
import { askForSession, signIn, takeTokenFromLink } from "./gate.js";
import { LearningPage } from "./learning-page.js";
import { MemoriesPage } from "./memories-page.js";
import { SettingsPage } from "./settings-page.js";

takeTokenFromLink();
window.addEventListener("hashchange", takeTokenFromLink);

const session = await signIn();
const chat = new Chat(new URLSearchParams(location.search).get("chat") || session.key, session);
const chatPage = new ChatPage(chat, { onShow: returnToChat });
const pages = {
  memories: new MemoriesPage(chat),
  learning: new LearningPage(chat),
  settings: new SettingsPage({ onChange: refreshSession }),
};

function showSession(latest) {
  chat.session = latest;
  for (const node of document.querySelectorAll("[data-for-operator]")) {
    node.hidden = !latest.operator;
  }
  chatPage.render();
  pages.memories.render();
  pages.learning.count();
}

function refreshSession() {
  if (!byId("app").hidden) askForSession().then(showSession, () => {});
}

function route() {
  const name = Object.keys(pages).find((each) => location.hash === `#${each}`);
  byId("chat").hidden = Boolean(name);
  for (const each of Object.keys(pages)) {
    byId(each).hidden = each !== name;
    byId(`${each}-link`).ariaCurrent = each === name ? "page" : null;
  }
  const title = name && byId(`${name}-title`);
  document.title = title ? `${title.textContent} · SmartHole` : "SmartHole";
  pages[name]?.load();
  (title ?? chatPage).focus();
  followLink();
}

/** `#conversation=ID` leads to that conversation, once. */
function followLink() {
  const id = new URLSearchParams(location.hash.slice(1)).get("conversation");
  if (!id || !chat.loaded) return;
  history.replaceState(null, "", "#");
  chatPage.show(id);
}

function returnToChat() {
  if (byId("chat").hidden) history.pushState(null, "", "#");
  route();
}

window.addEventListener("hashchange", route);
window.addEventListener("hashchange", refreshSession);
window.addEventListener("focus", refreshSession);
chat.addEventListener("load", refreshSession);
chat.addEventListener("load", followLink);
showSession(session);
for (;;) {
  route();
  const next = await signIn(await chat.follow());
  if (next.key !== session.key || next.user !== session.user) location.reload();
}
