// How each kind of setting goes between its value and its form's controls.

const UNITS = [86_400, 3_600, 60, 1];

export function fieldOf(form) {
  if (form.dataset.kind === "duration") return duration(form.elements);
  if (form.dataset.kind === "model") return model(form.elements);
  const control = form.querySelector("input, textarea");
  return control.type === "checkbox" ? toggle(control) : text(control);
}

const toggle = (box) => ({
  read: () => box.checked,
  write: (value) => (box.checked = value),
});

const text = (box) => ({
  read: () => box.value || null,
  write: (value) => (box.value = value ?? ""),
});

const duration = ({ amount, unit }) => ({
  read: () => amount.valueAsNumber * unit.value,
  write(seconds) {
    unit.value = UNITS.find((size) => seconds % size === 0) ?? 1;
    amount.value = seconds / unit.value;
  },
  describe(seconds) {
    const size = UNITS.find((each) => seconds % each === 0) ?? 1;
    const name = unit.querySelector(`[value="${size}"]`).text;
    return `${seconds / size} ${seconds === size ? name.slice(0, -1) : name}`;
  },
});

const model = ({ provider, model: name }) => ({
  read() {
    if (provider.value === "offline") return "offline";
    // A name may be pasted as the command line has it, with its provider.
    const [, named, bare] = /^(?:(openai|anthropic)\s*:)?(.*)/i.exec(name.value.trim());
    return `${named?.toLowerCase() ?? provider.value}:${bare.trim()}`;
  },
  write(value) {
    const [first, ...rest] = value.split(":");
    provider.value = first;
    name.value = rest.join(":");
  },
  adjust() {
    name.hidden = provider.value === "offline";
    name.required = !name.hidden;
  },
});
