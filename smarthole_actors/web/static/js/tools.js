// A reply's tool calls, folded away.

import { element, icon, setChildren, setText } from "./dom.js";

const LONGEST_SHOWN = 20_000;

export function toolsView() {
  const label = element("span");
  const failures = element("span.failed");
  const list = element("div.tool-list");
  const node = element("details.tools", element("summary", icon("fold"), label, failures), list);

  function update(calls) {
    const failed = calls.filter((call) => call.error !== null).length;
    const names = [...new Set(calls.map((call) => call.name))].join(", ");
    setText(label, calls.length === 1 ? `Used ${names}` : `${calls.length} tool calls: ${names}`);
    setText(failures, failed ? `${failed} failed` : "");
    setChildren(
      list,
      calls.map((call, at) => list.children[at] ?? toolCall(call)),
    );
  }
  return { node, update };
}

function toolCall({ name, arguments: given, result, error }) {
  if (given === null && result === null && error === null) {
    return element("p.tool.bare", element("code", name));
  }
  const gist = Object.values(given ?? {}).find((value) => typeof value === "string");
  const summary = element(
    "summary",
    icon("fold"),
    element("code", name),
    element("span.gist", (typeof given === "string" ? given : gist)?.slice(0, 200)),
    error !== null && element("span.failed", "failed"),
  );
  const node = element("details.tool", summary);
  // Filled when first opened, since a result can be a million characters.
  const fill = () =>
    node.append(
      ...part("Arguments", given === null ? null : JSON.stringify(given, null, 2)),
      ...(error === null ? part("Result", result ?? "None") : part("Error", error)),
    );
  node.addEventListener("toggle", fill, { once: true });
  return node;
}

function part(heading, text) {
  if (text === null) return [];
  const cut = text.length - LONGEST_SHOWN;
  const shown = cut > 0 ? `${text.slice(0, LONGEST_SHOWN)}\n… and ${cut} more characters` : text;
  return [element("p.caption", heading), element("pre", shown)];
}
