// One finding: how often it came, its trend, the words that show it, and where.

import { element } from "./dom.js";

const TOPICS = { prompt: "Prompt", knowledge: "Knowledge", tools: "Tools", workflow: "Workflow" };
const TRENDS = { rising: "Rising", falling: "Falling", steady: "Steady" };
const MOST_BARS = 16;

export function conversationLink({ key, id }, text) {
  const href = `?${new URLSearchParams({ chat: key })}#${new URLSearchParams({ conversation: id })}`;
  return element("a", { href, dir: "auto" }, text);
}

/** `known` has, by id, the conversations that can be linked to. */
export function findingRow(finding, period, known) {
  const { title, topic, conversations, of, too_rare, trend, periods, quotes, fix } = finding;
  const facts = [
    `${conversations} of ${of} conversations (${percent(conversations, of)})`,
    too_rare ? "Too few to be sure" : TRENDS[trend],
  ];
  const said = [...new Set(quotes.map(({ text }) => text))];
  const links = finding.conversation_ids
    .filter((id) => known[id])
    .map((id) => conversationLink({ id, key: known[id].key }, known[id].title || "Untitled"));
  return element(
    "li.row.finding",
    element("header", element("h3", { dir: "auto" }, title), element("span.tag", TOPICS[topic])),
    element(
      "div.measure",
      element("p.quiet", facts.filter(Boolean).join(" · ")),
      chart(periods, period),
    ),
    ...said.map((text) => element("blockquote.plain", { dir: "auto" }, text)),
    fix && element("p", element("strong", "Fix: "), fix),
    links.length > 0 && element("p.links", ...links),
  );
}

/** A bar for each period, as high as the share of its conversations that had the finding. */
function chart(periods, period) {
  const shown = periods.slice(-MOST_BARS);
  if (shown.length < 2) return null;
  const share = ({ count, of }) => (of ? count / of : 0);
  const highest = Math.max(...shown.map(share)) || 1;
  const bars = shown.map((each) => {
    const bar = element("i", { title: `From ${each.start}: ${each.count} of ${each.of}` });
    bar.style.setProperty("--height", share(each) / highest);
    return bar;
  });
  const shares = shown.map(({ count, of }) => percent(count, of)).join(", ");
  return element("span.chart", { role: "img", ariaLabel: `By ${period}: ${shares}` }, ...bars);
}

const percent = (count, of) => `${of ? Math.round((100 * count) / of) : 0}%`;
