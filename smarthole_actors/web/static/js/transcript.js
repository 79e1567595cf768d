// One chat's conversations, folded from a snapshot and the events after it.
// The two may overlap, so an event that is already known changes nothing.

export class Transcript {
  /** Oldest first. Each may have a `draft`: the reply that is being written. */
  conversations = [];
  hasEarlier = false;
  #reviewsOfEarlier = new Map();

  get open() {
    const last = this.conversations.at(-1);
    return last && !last.ended_at ? last : null;
  }

  reset(page) {
    this.conversations = [];
    this.addEarlier(page);
  }

  addEarlier(page) {
    const added = page.conversations.filter((each) => !this.#find(each.id)).map(withOutcomes);
    for (const each of added) Object.assign(each, this.#reviewsOfEarlier.get(each.id));
    this.conversations.unshift(...added);
    this.hasEarlier = page.more;
  }

  has(messageId) {
    return this.conversations.some(({ messages }) => messages.some(({ id }) => id === messageId));
  }

  /** Shows that a reply is on its way, or takes that back if nothing has come of it. */
  expectReply(expected) {
    const open = this.open;
    if (!open) return;
    if (expected && open.messages.at(-1).role === "user") draftOf(open);
    else if (!expected && !open.draft?.text && !open.draft?.tool_calls.length) open.draft = null;
  }

  apply(event) {
    let conversation = this.#find(event.conversation_id);
    if (!conversation && event.type === "message") {
      conversation = { id: event.conversation_id, started_at: event.at, messages: [] };
      this.conversations.push(conversation);
    }
    if (conversation) FOLD[event.type]?.(conversation, event);
    else if (event.type === "retrospection") {
      this.#reviewsOfEarlier.set(event.conversation_id, reviewOf(event));
    }
  }

  #find(id) {
    return this.conversations.findLast((each) => each.id === id);
  }
}

export function titleOf({ title, messages }) {
  if (title && title !== "Untitled") return title;
  const first = messages.find((each) => each.role === "user" && each.text.trim());
  return first?.text.trim().slice(0, 120) ?? "Untitled";
}

const FOLD = {
  message: (conversation, event) => add(conversation, event.message),
  delta: (conversation, event) => (draftOf(conversation).text += event.text),
  tool: (conversation, event) => draftOf(conversation).tool_calls.push(event.call),
  reply: finishTurn,
  turn_failed: (conversation, event) => finishTurn(conversation, { ...event, status: "failed" }),
  retrospection: (conversation, event) => Object.assign(conversation, reviewOf(event)),
  ended(conversation, event) {
    Object.assign(conversation, { ended_at: event.at, end_reason: event.reason, draft: null });
    conversation.title ??= event.title;
  },
};

const reviewOf = (event) => ({ title: event.title, retrospection: event.text });

const emptyReply = () => ({ role: "assistant", text: "", tool_calls: [], status: "running" });

const draftOf = (conversation) => (conversation.draft ??= emptyReply());

function add({ messages }, message) {
  if (!messages.some(({ id }) => id === message.id)) messages.push(message);
}

function finishTurn(conversation, { message_id, text, tool_calls, status, error, at }) {
  // The draft becomes the reply, so that it keeps its place on the page and its open folds.
  const id = `${message_id}:reply`;
  const reply = Object.assign(draftOf(conversation), { id, text, tool_calls, status, error, at });
  conversation.draft = null;
  if (text || tool_calls.length || status !== "complete") add(conversation, reply);
}

/** A turn that broke off before its first word stores no reply. It gets one, to say so. */
function withOutcomes(conversation) {
  const messages = conversation.messages.flatMap((message, index, all) => {
    const { id, role, status, error, at } = message;
    const reply = { ...emptyReply(), id: `${id}:reply`, status, error, at };
    const unanswered = role === "user" && status !== "complete" && all[index + 1]?.id !== reply.id;
    return unanswered ? [message, reply] : [message];
  });
  return { ...conversation, messages };
}
