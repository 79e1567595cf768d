// The browser's storage, apart for each place where the app is mounted. It may be switched off.

export function stored(area, name) {
  const key = `smarthole:${location.pathname}:${name}`;
  let copy = "";
  return {
    key,
    get() {
      try {
        return window[area].getItem(key) ?? copy;
      } catch {
        return copy;
      }
    },
    set(value) {
      if (value === this.get()) return;
      copy = value;
      try {
        window[area].setItem(key, value);
      } catch {
        // The copy serves until the page is closed.
      }
    },
  };
}
