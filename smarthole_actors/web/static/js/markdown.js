// Markdown to nodes. markdown-it only parses: its tokens are built into elements here, so no
// text is ever read as HTML, and nothing in it can run or load anything.

import markdownIt from "../vendor/markdown-it.js";
import { element, setChildren } from "./dom.js";

const LONGEST_FORMATTED = 200_000;
const SAFE_LINK = /^(https?:\/\/|mailto:)/i;
const TASK = /^\[([ xX])\] /;

const parser = markdownIt({ html: false, linkify: true, maxNesting: 40 });
parser.linkify.set({ fuzzyLink: false }); // Or "Shopping.md" would be a site in Moldova.

/** Blocks that have not changed stay, so text can be selected while more of it arrives. */
export function showMarkdown(container, text) {
  const old = container.children;
  const blocks = blocksOf(text).map((block, at) => (old[at]?.isEqualNode(block) ? old[at] : block));
  setChildren(container, blocks);
}

function blocksOf(text) {
  if (text.length > LONGEST_FORMATTED) return [element("p.plain", text)];
  const root = build(element("div"), parser.parse(text, {}));
  for (const item of root.querySelectorAll("li")) markTask(item);
  for (const block of root.children) block.dir = "auto";
  return [...root.children];
}

function build(root, tokens) {
  const open = [root];
  for (const token of tokens) {
    if (token.hidden) continue;
    if (token.type === "inline") build(open.at(-1), token.children);
    else if (token.nesting === 1) open.push(open.at(-1).appendChild(container(token)));
    else if (token.nesting === -1) open.pop();
    else open.at(-1).append(leaf(token));
  }
  return root;
}

function container(token) {
  if (token.type === "link_open") return link(token.attrGet("href"));
  // The page has the first two levels of heading.
  const level = token.type === "heading_open" && Math.min(6, Number(token.tag[1]) + 2);
  const node = element(level ? `h${level}` : token.tag);
  if (token.attrGet("start") !== null) node.start = token.attrGet("start");
  const alignment = /^text-align:(\w+)$/.exec(token.attrGet("style"));
  if (alignment) node.classList.add(`align-${alignment[1]}`);
  return node;
}

function leaf(token) {
  switch (token.type) {
    case "code_inline":
      return element("code", token.content);
    case "code_block":
    case "fence":
      return element("pre", element("code", token.content));
    case "softbreak":
    case "hardbreak":
      return element("br");
    case "hr":
      return element("hr");
    case "image":
      // Loading it would tell its server whatever the model had put in the address.
      return link(token.attrGet("src"), `Image: ${token.content || "untitled"}`);
    default:
      return token.content;
  }
}

function link(href, text) {
  if (!SAFE_LINK.test(href)) return element("span", text);
  return element("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, text);
}

function markTask(item) {
  const text = (item.firstChild?.nodeName === "P" ? item.firstChild : item).firstChild;
  const task = text instanceof Text && TASK.exec(text.data);
  if (!task) return;
  text.deleteData(0, task[0].length);
  text.before(
    element("input", { type: "checkbox", disabled: true, defaultChecked: task[1] !== " " }),
  );
  item.classList.add("task");
}
