// All conversations in one column, oldest first, and the reader's place in it.

import { byId, element, setChildren, setText, viewsOf } from "./dom.js";
import { letterView, messageView, reviewBubble } from "./messages.js";
import { clock, dayAndClock } from "./time.js";

const NEAR_END_PX = 40;
const ENDINGS = { explicit: "Conversation ended", idle: "Went idle and ended" };

export class Timeline {
  #chat;
  #sectionOf;
  #letterOf;
  #scroller = byId("scroller");
  #following = true;
  #lastTop = 0;
  #unseenReview = null;
  #reviewWatcher = new IntersectionObserver((entries) => {
    byId("new-review").hidden = entries.at(-1).isIntersecting;
    if (entries.at(-1).isIntersecting) this.#reviewWatcher.disconnect();
  });

  constructor(chat, self, { onEdit }) {
    this.#chat = chat;
    this.#sectionOf = viewsOf((conversation) => sectionView(conversation, self));
    this.#letterOf = viewsOf((letter) =>
      letterView(letter, { onRetry: () => chat.resend(letter), onEdit: () => onEdit(letter) }),
    );
    this.#scroller.addEventListener("scroll", () => this.#scrolled());
    const resizes = new ResizeObserver(() =>
      this.#following ? this.showLatest() : this.#scrolled(),
    );
    resizes.observe(byId("timeline"));
    resizes.observe(this.#scroller);
    // Opening a fold must not carry it out of sight.
    this.#scroller.addEventListener("click", ({ target }) => {
      if (target.closest("summary") && !chat.busy) this.#following = false;
    });
    byId("latest").onclick = () => this.showLatest();
    byId("new-review").onclick = () => this.#reveal(this.#unseenReview, "center");
  }

  render() {
    const { transcript, outbox, busy } = this.#chat;
    const sections = transcript.conversations.map(this.#sectionOf);
    const letters = outbox.map(this.#letterOf);
    for (const section of sections) section.update();
    for (const letter of letters) letter.update(busy);
    setChildren(
      byId("conversations"),
      sections.map(({ node }) => node),
    );
    setChildren(
      byId("outbox"),
      letters.map(({ node }) => node),
    );
    byId("earlier").hidden = !transcript.hasEarlier;
  }

  showLatest() {
    this.#following = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#scrolled();
  }

  show(conversation) {
    this.#reveal(this.#sectionOf(conversation).node, "start");
  }

  /** Points to a conversation's new retrospection until the reader has had it in sight. */
  pointToReview(conversation) {
    this.render();
    this.#unseenReview = this.#sectionOf(conversation).node.querySelector(".retrospection");
    if (this.#following) this.showLatest();
    this.#reviewWatcher.disconnect();
    this.#reviewWatcher.observe(this.#unseenReview);
  }

  async loadEarlier() {
    await this.#chat.loadEarlier();
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    this.render();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
  }

  #reveal(node, block) {
    this.#following = false;
    node.scrollIntoView({ block });
    node.focus({ preventScroll: true });
    this.#scrolled();
  }

  /** Only scrolling up stops the following. A reply that grows also leaves the end behind. */
  #scrolled() {
    const { scrollTop, scrollHeight, clientHeight } = this.#scroller;
    if (!clientHeight) return;
    if (scrollHeight - scrollTop - clientHeight < NEAR_END_PX) this.#following = true;
    else if (scrollTop < this.#lastTop) this.#following = false;
    this.#lastTop = scrollTop;
    byId("latest").hidden = this.#following;
  }
}

function sectionView(conversation, self) {
  const heading = element("h2.divider");
  const ending = element("p.ending");
  const node = element("section.conversation.messages", { tabIndex: -1 });
  const viewOf = viewsOf((message) => messageView(message, self));
  let review = null;
  let shown = "";

  function update() {
    const { messages, draft, started_at, ended_at, end_reason, retrospection } = conversation;
    // Most conversations are over, and need no work while a reply streams into the last.
    const state = `${new Date().getDate()} ${ended_at} ${typeof retrospection}`;
    if (ended_at && !draft && state === shown) return;
    shown = draft ? "" : state;
    const views = [...messages, draft].filter(Boolean).map(viewOf);
    for (const view of views) view.update();
    if (typeof retrospection === "string") review ??= reviewBubble(conversation);
    if (ended_at) setText(ending, `${ENDINGS[end_reason] ?? "Ended"} at ${clock(ended_at)}`);
    setText(heading, dayAndClock(started_at));
    setChildren(node, [heading, ...views.map((view) => view.node), review, ended_at && ending]);
  }
  return { node, update };
}
