// All conversations in one column, oldest first, and the reader's place in it.

import { attempt } from "./api.js";
import { byId, setChildren, viewsOf } from "./dom.js";
import { letterView } from "./messages.js";
import { sectionView } from "./section.js";

const NEAR_END_PX = 40;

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

  constructor(chat, { onEdit }) {
    const takeBack = (letter, then) =>
      attempt(byId("problem"), async () => then(letter.text, await chat.takeBack(letter)));
    this.#chat = chat;
    this.#sectionOf = viewsOf((conversation) => sectionView(conversation, chat));
    this.#letterOf = viewsOf((letter) =>
      letterView(letter, chat, {
        onEdit: () => takeBack(letter, onEdit),
        onWithdraw: () => takeBack(letter, () => {}),
      }),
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
    byId("new-review").onclick = () => this.#reveal(this.#unseenReview);
  }

  render() {
    const { transcript, outbox } = this.#chat;
    const sections = transcript.conversations.map(this.#sectionOf);
    const letters = outbox.letters.map(this.#letterOf);
    for (const view of [...sections, ...letters]) view.update();
    setChildren(
      byId("conversations"),
      sections.map(({ node }) => node),
    );
    setChildren(
      byId("outbox"),
      letters.map(({ node }) => node),
    );
    byId("earlier").hidden = !transcript.hasEarlier;
    if (!this.#unseenReview?.isConnected) byId("new-review").hidden = true;
  }

  showLatest() {
    this.#following = true;
    this.#scroller.scrollTop = this.#scroller.scrollHeight;
    this.#scrolled();
  }

  show(conversation) {
    this.#reveal(this.#sectionOf(conversation).node);
  }

  /** Points to a conversation's new retrospection until the reader has had it in sight. */
  pointToReview(conversation) {
    this.render();
    this.#unseenReview = this.#sectionOf(conversation).node.querySelector(".retrospection");
    if (this.#following) {
      this.showLatest();
      const { top, bottom } = this.#unseenReview.getBoundingClientRect();
      const edge = this.#scroller.getBoundingClientRect().top;
      // One that is taller than the window is read from its heading.
      if (top < edge && bottom > edge) this.#scrollTo(this.#unseenReview);
    }
    this.#reviewWatcher.disconnect();
    this.#reviewWatcher.observe(this.#unseenReview.querySelector("header"));
  }

  async loadEarlier() {
    await this.#chat.loadEarlier();
    const fromEnd = this.#scroller.scrollHeight - this.#scroller.scrollTop;
    this.render();
    this.#scroller.scrollTop = this.#scroller.scrollHeight - fromEnd;
  }

  #reveal(node) {
    this.#scrollTo(node);
    node.focus({ preventScroll: true });
  }

  #scrollTo(node) {
    this.#following = false;
    node.scrollIntoView({ block: "start" });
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
