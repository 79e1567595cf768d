// The box in which messages are written, with its send and stop buttons.

import { byId } from "./dom.js";
import { stored } from "./storage.js";

// A touch keyboard has no Shift+Enter, so there Enter starts a new line.
const HAS_KEYBOARD = matchMedia("(pointer: fine)");

export class Composer {
  #box = byId("text");
  #draft;
  #busy = false;

  constructor(key, { onSend, onStop }) {
    this.#draft = stored("sessionStorage", `draft:${key}`);
    this.#box.value = this.#draft.get();
    this.#box.oninput = () => this.#edited();
    new ResizeObserver(() => requestAnimationFrame(() => this.#fit())).observe(
      byId("keys").parentNode,
    );

    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      if (!this.#box.value.trim()) return;
      onSend(this.#box.value);
      this.#box.value = "";
      this.#edited();
      this.#box.focus();
    };
    this.#box.onkeydown = (event) => {
      // Safari marks the Enter that confirms an input method's word by its key code alone.
      const composing = event.isComposing || event.keyCode === 229;
      if (event.key !== "Enter" || event.shiftKey || composing) return;
      if (!HAS_KEYBOARD.matches && !event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      byId("composer").requestSubmit();
    };
    byId("stop").onclick = () => {
      onStop();
      this.focus();
    };
    document.addEventListener("keydown", (event) => {
      const meantForOthers = byId("chat").hidden || document.querySelector(":popover-open");
      if (event.key === "Escape" && this.#busy && !event.isComposing && !meantForOthers) onStop();
    });
  }

  render({ busy, disabled }) {
    this.#busy = busy;
    this.#box.disabled = disabled;
    this.#box.placeholder = disabled ? "Choose a model first" : "Write a message";
    this.#showButtons();
  }

  focus() {
    if (HAS_KEYBOARD.matches) this.#box.focus();
  }

  /** Puts a text back for editing, above whatever has been typed since. */
  restore(text) {
    this.#box.value = [text, this.#box.value].filter(Boolean).join("\n\n");
    this.#edited();
    this.#box.focus();
  }

  #edited() {
    this.#draft.set(this.#box.value);
    this.#fit();
    this.#showButtons();
  }

  #fit() {
    this.#box.style.height = "auto";
    this.#box.style.height = `${this.#box.scrollHeight}px`;
  }

  #showButtons() {
    const empty = !this.#box.value.trim();
    byId("stop").hidden = !this.#busy;
    byId("send").hidden = this.#busy && empty;
    byId("send").disabled = empty || this.#box.disabled;
  }
}
