// What the assistant remembers of the reader, who can add to it, reword it and remove it.

import { attempt } from "./api.js";
import { byId, element, setChildren, setText } from "./dom.js";
import { day } from "./time.js";

const KINDS = {
  user: "About you",
  feedback: "Instruction",
  project: "Project",
  reference: "Reference",
};

export class MemoriesPage {
  #chat;
  /** By name and wording, so that a reload leaves alone what is being edited. */
  #rows = new Map();
  #shown = null;

  constructor(chat) {
    this.#chat = chat;
    chat.addEventListener("change", () => chat.memories === this.#shown || this.render());
    byId("remember").onsubmit = (event) => {
      event.preventDefault();
      attempt(byId("memories-problem"), async () => {
        await this.#change("memories", { text: byId("new-memory").value });
        byId("remember").reset();
      });
    };
  }

  load() {
    return attempt(byId("memories-problem"), () => this.#chat.loadMemories());
  }

  render() {
    const { memories, session } = this.#chat;
    this.#shown = memories;
    const rows = memories.map((memory) => {
      const id = `${memory.name} ${memory.text}`;
      return [id, this.#rows.get(id) ?? this.#row(memory)];
    });
    this.#rows = new Map(rows);
    setChildren(byId("memory-list"), [...this.#rows.values()]);
    const isOwn = session.user !== null || this.#chat.key === session.key;
    setText(byId("remembered-of"), isOwn ? "you" : this.#chat.key);
    byId("no-memories").hidden = memories.length > 0;
    byId("memories-off").hidden = session.memories;
    byId("remember").hidden = !session.memories;
    byId("memories-link").hidden = !session.memories && !memories.length;
  }

  async #change(route, body) {
    await this.#chat.call("POST", route, body);
    await this.#chat.loadMemories();
  }

  #row({ name, text, type, updated }) {
    const node = element("li.row");
    const problem = element("p.error", { role: "alert" });
    const box = element("textarea", { rows: 3, dir: "auto", ariaLabel: "Memory" });
    const words = element("p.plain", { dir: "auto" }, text);
    const about = [KINDS[type], updated && day(updated)].filter(Boolean).join(" · ");
    const button = (label, onclick, kind = "") =>
      element(`button.button${kind}`, { onclick }, label);
    const show = (body, note, ...buttons) =>
      node.replaceChildren(
        body,
        element("div.fields", element("p.quiet", note), ...buttons),
        problem,
      );
    const change = (route, body) =>
      attempt(problem, async () => {
        await this.#change(route, body);
        read();
        if (!node.isConnected) byId("memories-title").focus();
      });

    const editButton = button("Edit", () => {
      box.value = text;
      const save = () => change("memories", { name, text: box.value });
      show(box, about, button("Cancel", read), button("Save", save, ".primary"));
      box.focus();
    });
    const removeButton = button("Remove", () => {
      const keep = button("Keep", read);
      const remove = () => change("forget-memory", { name });
      show(words, "This cannot be undone.", button("Remove for good", remove, ".danger"), keep);
      keep.focus();
    });
    function read() {
      show(words, about, editButton, removeButton);
      if (node.isConnected) editButton.focus();
    }
    read();
    return node;
  }
}
