// The settings page. A switch applies at once, and anything typed when it is saved.

import { call } from "./api.js";
import { byId, element, icon, setText } from "./dom.js";
import { fieldOf } from "./fields.js";

const SAVED_MS = 2_500;

export class SettingsPage {
  #rows;
  #otherTabs = new BroadcastChannel(`smarthole:${location.pathname}`);
  #lastChange = Promise.resolve();
  #onChange;

  constructor({ onChange }) {
    this.#onChange = onChange;
    const forms = [...document.querySelectorAll("form.setting")];
    this.#rows = forms.map((form) => new Row(form, (change) => this.#change(change)));
    this.#otherTabs.onmessage = ({ data }) => {
      this.#show(data);
      onChange();
    };
    window.addEventListener("focus", () => byId("settings").hidden || this.load());
  }

  async load() {
    try {
      this.#show(await call("GET", "settings"));
    } catch (error) {
      setText(byId("settings-problem"), error.message);
    }
  }

  /** One at a time, so that the last click is the one that stands. */
  async #change(change) {
    const changing = this.#lastChange.then(() => call("PATCH", "settings", change));
    this.#lastChange = changing.catch(() => {});
    const settings = await changing;
    this.#show(settings);
    this.#otherTabs.postMessage(settings);
    this.#onChange();
  }

  #show(settings) {
    const where = settings.saved_in
      ? `Saved in ${settings.saved_in}`
      : "No vault: changes last until the server stops";
    setText(byId("saved-in"), where);
    setText(byId("settings-problem"), "");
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
      this.#save(this.#field.read());
    };
    form.oninput = () => {
      this.#edited = this.#field.read() !== this.#settings[this.#name];
      setText(this.#error, "");
      if (label.control.type === "checkbox") this.#save(this.#field.read());
      this.#adjust();
    };
    form.querySelector("[data-reset]")?.addEventListener("click", () => this.#save(null));
  }

  /** What is being typed stays as it is. */
  show(settings) {
    this.#settings = settings;
    if (!this.#edited && !this.#saving) this.#field.write(settings[this.#name]);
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
    const typed = this.#field.read();
    this.#saving += 1;
    try {
      await this.#change({ [this.#name]: value });
      this.#edited = this.#field.read() !== typed;
      setText(this.#error, "");
      this.#saved.replaceChildren(icon("check"), "Saved");
      clearTimeout(this.#fade);
      this.#fade = setTimeout(() => this.#saved.replaceChildren(), SAVED_MS);
    } catch (error) {
      if (typeof value === "boolean") this.#edited = false;
      this.#saved.replaceChildren();
      setText(this.#error, error.message);
    }
    this.#saving -= 1;
    this.show(this.#settings);
  }
}
