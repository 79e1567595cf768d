// A browser allows six connections to a server, for all its tabs, and a stream holds one for good.
// So only the tabs that were used last keep a stream open, and the others look in now and then.

const STREAMING_TABS = 3;

const channel = new BroadcastChannel("smarthole:tabs");
const self = Math.random();
const usedSince = new Set();

/** Sends "change" when `mayStream` may have another answer. */
export const tabs = new EventTarget();

/** A hidden tab gives way to any other, since those no longer count it. */
export const mayStream = () => usedSince.size < (document.hidden ? 1 : STREAMING_TABS);

function claim() {
  usedSince.clear();
  channel.postMessage({ tab: self, streams: true });
}

function resign() {
  channel.postMessage({ tab: self, streams: false });
  tabs.dispatchEvent(new Event("change"));
}

channel.onmessage = ({ data }) => {
  usedSince[data.streams ? "add" : "delete"](data.tab);
  tabs.dispatchEvent(new Event("change"));
};
for (const use of ["focus", "pointerdown", "keydown"]) {
  window.addEventListener(use, () => usedSince.size && claim());
}
window.addEventListener("pagehide", resign);
document.addEventListener("visibilitychange", () => (document.hidden ? resign() : claim()));
if (!document.hidden) claim();
