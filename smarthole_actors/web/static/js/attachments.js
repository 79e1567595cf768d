// Files that go with a message: their limits, their encoding, and how they are shown.

import { attempt } from "./api.js";
import { byId, element, icon } from "./dom.js";

const MOST_BYTES = 20 * 1024 * 1024;
const MOST_FILES = 32;
const PICTURE = /^image\/(png|jpeg|gif|webp)$/; // Not SVG, which can hold a script.
const TRUSTED_TYPE = /^(text\/|image\/|application\/(pdf|json)$)/;
const URL_KEPT_MS = 60_000;

export function checkLimits(files) {
  const empty = files.find(({ size }) => !size);
  if (empty) throw new Error(`${empty.name} is empty, or is a folder.`);
  if (files.length > MOST_FILES) throw new Error(`A message can have ${MOST_FILES} attachments.`);
  if (files.reduce((sum, { size }) => sum + size, 0) > MOST_BYTES) {
    throw new Error(`A message’s attachments can have ${sizeOf(MOST_BYTES)} in all.`);
  }
}

export async function encoded(file) {
  try {
    return { name: file.name, media_type: await typeOf(file), content: await base64Of(file) };
  } catch {
    throw new Error(`${file.name} can no longer be read.`);
  }
}

/** A browser has no type for most code, takes .ts for a video, and on Windows .csv for Excel's. */
async function typeOf(file) {
  if (TRUSTED_TYPE.test(file.type)) return file.type;
  const isText = !/[\0\ufffd]/.test(await file.text());
  return isText ? "text/plain" : file.type || "application/octet-stream";
}

function base64Of(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onerror = reject;
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.readAsDataURL(file);
  });
}

/** A file's name and size. `tag` is the element's, and `more` follows in it. */
export function chip(tag, { name, size }, ...more) {
  const title = element("span.title", { dir: "auto" }, name ?? "Attachment");
  return element(`${tag}.chip`, icon("file"), title, element("small", sizeOf(size)), ...more);
}

/** A stored attachment, which a click saves. A picture is fetched when it comes into sight. */
export function attachmentView(attachment, chat) {
  const node = chip("button", attachment);
  node.title = `Save ${attachment.name ?? "the attachment"}`;
  node.onclick = () => attempt(byId("problem"), async () => save(await chat.fileOf(attachment)));
  if (!PICTURE.test(attachment.media_type)) return node;
  const watcher = new IntersectionObserver((entries) => {
    if (!entries.at(-1).isIntersecting) return;
    watcher.disconnect();
    showPicture(node, attachment, chat).catch(() => {}); // Then its name stands for it.
  });
  watcher.observe(node);
  return node;
}

async function showPicture(node, attachment, chat) {
  const src = URL.createObjectURL(await chat.fileOf(attachment));
  const picture = element("img", { src, alt: attachment.name ?? "Picture" });
  await picture.decode();
  node.className = "picture";
  node.replaceChildren(picture);
}

function save(file) {
  const href = URL.createObjectURL(new Blob([file], { type: "application/octet-stream" }));
  element("a", { href, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(href), URL_KEPT_MS);
}

function sizeOf(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  if (bytes < 1024 ** 2) return `${Math.round(bytes / 1024)} KiB`;
  return `${Number((bytes / 1024 ** 2).toFixed(1))} MiB`;
}
