// The box in which messages are written, with its files and its send and stop buttons.

import { attempt } from "./api.js";
import { checkLimits, chip } from "./attachments.js";
import { byId, element, icon } from "./dom.js";
import { stored } from "./storage.js";

// A touch keyboard has no Shift+Enter, so there Enter starts a new line.
const HAS_KEYBOARD = matchMedia("(pointer: fine)");
// Stop takes the place of Send, so it would get the second click of a double click.
const DOUBLE_CLICK_MS = 600;

export class Composer {
  #box = byId("text");
  #draft;
  #files = [];
  #busy = false;
  #clickedSendAt = -Infinity;

  constructor(key, { onSend, onStop }) {
    this.#draft = stored("sessionStorage", `draft:${key}`);
    this.#box.value = this.#draft.get();
    this.#box.oninput = () => this.#edited();
    new ResizeObserver(() => requestAnimationFrame(() => this.#fit())).observe(
      byId("keys").parentNode,
    );

    byId("composer").onsubmit = (event) => {
      event.preventDefault();
      if (this.#isEmpty) return;
      if (event.submitter) this.#clickedSendAt = performance.now();
      onSend(this.#box.value.trim() && this.#box.value, this.#files);
      this.#box.value = "";
      this.#setFiles([]);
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
    byId("stop").onclick = ({ detail: clicks }) => {
      const justSent = performance.now() - this.#clickedSendAt < DOUBLE_CLICK_MS;
      if (clicks < 2 && !justSent) onStop();
      this.focus();
    };
    document.addEventListener("keydown", (event) => {
      const meantForOthers = byId("chat").hidden || document.querySelector(":popover-open");
      if (event.key === "Escape" && this.#busy && !event.isComposing && !meantForOthers) onStop();
    });
    this.#takeFiles();
  }

  render({ busy, disabled, takesFiles }) {
    byId("attach").hidden = !takesFiles || disabled;
    this.#busy = busy;
    this.#box.disabled = disabled;
    this.#box.placeholder = disabled ? "Choose a model first" : "Write a message";
    this.#showButtons();
  }

  focus() {
    if (HAS_KEYBOARD.matches) this.#box.focus();
  }

  /** Puts a message back for editing, above whatever has been typed since. */
  restore(text, files) {
    this.#box.value = [text, this.#box.value].filter(Boolean).join("\n\n");
    this.#setFiles([...files, ...this.#files]);
    this.#edited();
    this.#box.focus();
  }

  get #isEmpty() {
    return !this.#box.value.trim() && !this.#files.length;
  }

  #takeFiles() {
    const [picker, page] = [byId("picker"), byId("chat")];
    const add = (files) =>
      attempt(byId("problem"), () => {
        const all = [...this.#files, ...files];
        checkLimits(all);
        this.#setFiles(all);
        this.focus();
      });
    const holdsFiles = (data) => data.types.includes("Files") && !byId("attach").hidden;

    byId("attach").onclick = () => picker.click();
    picker.onchange = () => {
      add(picker.files);
      picker.value = "";
    };
    this.#box.onpaste = (event) => {
      const { files, types } = event.clipboardData;
      // Office programs put a picture of the copied text beside the text itself.
      const isText = types.includes("text/plain") && types.includes("text/html");
      if (!holdsFiles(event.clipboardData) || isText) return;
      event.preventDefault();
      add(files);
    };
    page.ondragover = (event) => {
      if (!holdsFiles(event.dataTransfer)) return;
      event.preventDefault();
      page.classList.add("dropping");
    };
    page.ondragleave = () => page.classList.remove("dropping");
    page.ondrop = (event) => {
      page.classList.remove("dropping");
      if (!holdsFiles(event.dataTransfer)) return;
      event.preventDefault();
      add(event.dataTransfer.files);
    };
  }

  #setFiles(files) {
    this.#files = files;
    const chips = files.map((file) => {
      const onclick = () => {
        this.#setFiles(this.#files.filter((each) => each !== file));
        this.focus();
      };
      const properties = { type: "button", ariaLabel: `Remove ${file.name}`, onclick };
      return chip("span", file, element("button.icon-button.small", properties, icon("close")));
    });
    byId("chosen").replaceChildren(...chips);
    this.#showButtons();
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
    const empty = this.#isEmpty;
    byId("stop").hidden = !this.#busy;
    byId("send").hidden = this.#busy && empty;
    byId("send").disabled = empty || this.#box.disabled;
  }
}
