// The settings page. A switch applies at once, and anything typed when it is saved.

import { call } from "./api.js";
import { byId, element, icon, setText } from "./dom.js";
import { fieldOf } from "./fields.js";
import { stored } from "./storage.js";

const SAVED_MS = 2_500;
const RELOAD_MS = 2_000; // The file may be edited by hand at any time.
const LONGEST_QUOTED = 80;

export class SettingsPage {
  #rows;
  #otherTabs = new BroadcastChannel(`smarthole:${location.pathname}`);
  #lastCall = Promise.resolve();
  #loading = false;
  #onChange;

  constructor({ onChange }) {
    this.#onChange = onChange;
    const forms = [...document.querySelectorAll("form.setting")];
    this.#rows = forms.map((form) => new Row(form, (change) => this.#change(change)));
    this.#otherTabs.onmessage = ({ data }) => {
      this.#show(data);
      onChange();
    };
    const reload = () => byId("settings").hidden || document.hidden || this.load();
    window.addEventListener("focus", reload);
    setInterval(reload, RELOAD_MS);
  }

  async load() {
    if (this.#loading) return;
    this.#loading = true;
    try {
      await this.#call("GET");
    } catch (error) {
      setText(byId("settings-problem"), error.message);
    }
    this.#loading = false;
  }

  async #change(change) {
    try {
      this.#otherTabs.postMessage(await this.#call("PATCH", change));
    } catch (error) {
      await this.#call("GET").catch(() => {}); // It may have been made, or overtaken.
      throw error;
    } finally {
      this.#onChange();
    }
  }

  /** One at a time, so that the last click is the one that stands. */
  #call(method, body) {
    const calling = this.#lastCall.then(async () => {
      const settings = await call(method, "settings", body);
      this.#show(settings);
      return settings;
    });
    this.#lastCall = calling.catch(() => {});
    return calling;
  }

  #show(settings) {
    const where = settings.saved_in
      ? `Saved in ${settings.saved_in}`
      : "No vault: changes last until the server stops";
    setText(byId("saved-in"), where);
    setText(byId("settings-problem"), settings.problems.join(" "));
    for (const row of this.#rows) row.show(settings);
    byId("settings-sections").hidden = false;
  }
}

class Row {
  #form;
  #name;
  #field;
  #change;
  #settings;
  /** The saved value that the form was last in line with. */
  #base;
  /** `{ value }` of a save that got no answer. */
  #unconfirmed = null;
  #beforeReset;
  #edited = false;
  #saving = 0;
  #fade;
  #note = element("div.note");
  #saved = element("span.saved", { role: "status" });
  #error = element("div.error", { role: "alert" });

  constructor(form, change) {
    this.#form = form;
    this.#name = form.dataset.setting;
    this.#field = fieldOf(form);
    this.#change = change;

    const label = form.querySelector("label");
    form.querySelector("p").id = `about-${this.#name}`;
    this.#note.id = `note-${this.#name}`;
    label.control.setAttribute("aria-describedby", `about-${this.#name} ${this.#note.id}`);
    form.prepend(element("div.name", label, this.#saved));
    form.append(this.#note, this.#error);

    form.onsubmit = (event) => {
      event.preventDefault();
      for (const each of form.querySelectorAll("[required]")) {
        if (!each.value.trim()) each.value = "";
      }
      if (form.reportValidity()) this.#save(this.#field.read());
    };
    form.oninput = () => {
      this.#edited = this.#field.read() !== this.#base;
      setText(this.#error, "");
      if (label.control.type === "checkbox") this.#save(this.#field.read());
      this.#adjust();
    };
    this.#beforeReset = stored("localStorage", `before-reset:${this.#name}`);
    form.querySelector("[data-reset]")?.addEventListener("click", () => {
      // Both, since the box may have been emptied or half rewritten first.
      const [saved, typed] = [this.#settings[this.#name], this.#field.read()];
      this.#beforeReset.set(JSON.stringify({ saved, typed }));
      this.#save(null);
    });
    form.querySelector("[data-undo]")?.addEventListener("click", () => this.#undoReset());
  }

  async #undoReset() {
    const { saved, typed } = JSON.parse(this.#beforeReset.get());
    this.#field.write(saved);
    this.#edited = true;
    await this.#save(saved);
    if (!typed?.trim() || typed === saved) return;
    this.#field.write(typed);
    this.#edited = true;
    this.#adjust();
  }

  /** What is being typed stays as it is. */
  show(settings) {
    this.#settings = settings;
    if (this.#unconfirmed) this.#confirm();
    if (!this.#edited && !this.#saving) {
      this.#base = settings[this.#name];
      // Written only if it differs, or each reload would move the caret.
      if (this.#field.read() !== this.#base) this.#field.write(this.#base);
    }
    const fixedBy = settings.fixed[this.#name];
    this.#note.replaceChildren();
    if (fixedBy) this.#note.append(icon("lock"), "Fixed by ", element("code", fixedBy));
    else if (this.#lacksVault) this.#note.append("Needs a vault.");
    this.#adjust();
  }

  get #lacksVault() {
    return "needsVault" in this.#form.dataset && !this.#settings.saved_in;
  }

  #adjust() {
    const { fixed, defaults, [this.#name]: value } = this.#settings;
    const atDefault = value === defaults[this.#name] && !this.#edited;
    const undo = this.#form.querySelector("[data-undo]");
    if (undo) undo.hidden = !atDefault || !this.#beforeReset.get();
    for (const control of this.#form.elements) {
      const pointless =
        "save" in control.dataset ? !this.#edited : "reset" in control.dataset && atDefault;
      // A button that goes out of use must not take the keyboard's place with it.
      if (pointless && control === document.activeElement) this.#form.elements[0].focus();
      control.disabled = this.#name in fixed || this.#lacksVault || pointless;
    }
    this.#field.adjust?.();
  }

  async #save(value) {
    const [name, typed] = [this.#name, this.#field.read()];
    const isSwitch = typeof value === "boolean";
    const before = this.#settings;
    this.#saving += 1;
    this.#unconfirmed = null;
    try {
      await this.#change({ [name]: value, expected: isSwitch ? {} : { [name]: this.#base } });
      this.#base = this.#settings[name];
      this.#edited = this.#field.read() !== typed;
      this.#showSaved();
    } catch (error) {
      if (isSwitch) this.#edited = false;
      this.#saved.replaceChildren();
      setText(this.#error, this.#explain(error));
      if (error.status === 0 || error.fromProxy) this.#unconfirmed = { value, before };
    }
    this.#saving -= 1;
    this.show(this.#settings);
  }

  /** Once the server has been heard again, its settings tell whether the save arrived. */
  #confirm() {
    const { value, before } = this.#unconfirmed;
    if (this.#settings === before) return;
    this.#unconfirmed = null;
    if (this.#settings[this.#name] === (value ?? this.#settings.defaults[this.#name])) {
      this.#edited &&= value !== null && this.#field.read() !== value;
      this.#base = this.#settings[this.#name];
      this.#showSaved();
    } else setText(this.#error, "Not saved: the connection was lost. Try again.");
  }

  #showSaved() {
    setText(this.#error, "");
    this.#saved.replaceChildren(icon("check"), "Saved");
    clearTimeout(this.#fade);
    this.#fade = setTimeout(() => this.#saved.replaceChildren(), SAVED_MS);
  }

  /** In the page's words. The server's are for those who call the API. */
  #explain({ status, message }) {
    const saved = this.#settings[this.#name];
    if (status === 0) return "No answer from the server, so this may not be saved.";
    if (status === 409 && saved !== this.#base) {
      this.#base = saved;
      const shown = this.#field.describe?.(saved) ?? String(saved ?? "");
      const quoted = shown.length > LONGEST_QUOTED ? `${shown.slice(0, LONGEST_QUOTED)}…` : shown;
      return `Not saved: this was changed to “${quoted}” meanwhile. Save again to replace that.`;
    }
    const variable = /needs an API key: set (\w+)/.exec(message)?.[1];
    if (variable) {
      return `Not saved: this model needs an API key. Start the server again with ${variable} set.`;
    }
    const labelOf = (name) => document.querySelector(`[data-setting="${name}"] label`)?.textContent;
    return message
      .replace(/^Setting \w+ cannot be .*: (?=it |give |use |write )/s, "Not saved: ")
      .replace(/\b[a-z]+(_[a-z]+)+\b/g, (name) => labelOf(name) ?? name);
  }
}
