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

  /** What is known already keeps its objects, and so its nodes and the reader's place. */
  reset(page) {
    const first = this.conversations.findIndex(({ id }) => id === page.conversations[0]?.id);
    const earlier = page.more && first > 0 ? this.conversations.slice(0, first) : [];
    const latest = page.conversations.map(withOutcomes).map((fresh) => {
      const known = this.find(fresh.id);
      const old = new Map(known?.messages.map((each) => [each.id, each]));
      const messages = fresh.messages.map((each) => old.get(each.id) ?? each);
      return Object.assign(known ?? {}, fresh, { messages, draft: null });
    });
    this.conversations = [...earlier, ...latest];
    if (!earlier.length) this.hasEarlier = page.more;
  }

  addEarlier(page) {
    const added = page.conversations.filter((each) => !this.find(each.id)).map(withOutcomes);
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
    if (expected) draftOf(open);
    else if (!open.draft?.text && !open.draft?.tool_calls.length) open.draft = null;
  }

  apply(event) {
    let conversation = this.find(event.conversation_id);
    if (!conversation && OPENING.includes(event.type)) {
      conversation = {
        id: event.conversation_id,
        started_at: event.at,
        messages: [],
        approvals: [],
      };
      this.conversations.push(conversation);
    }
    if (conversation) FOLD[event.type]?.(conversation, event);
    else if (event.type === "retrospection") {
      this.#reviewsOfEarlier.set(event.conversation_id, reviewOf(event));
    }
  }

  find(id) {
    return this.conversations.findLast((each) => each.id === id);
  }
}

export function titleOf({ title, messages }) {
  if (title && title !== "Untitled") return title;
  const first = messages.find(({ role }) => role === "user") ?? messages[0];
  return first?.text.trim().slice(0, 120) || first?.attachments?.[0]?.name || "Untitled";
}

// Not "message" alone, since a visitor is not shown one that a timer or the host wrote.
const OPENING = ["message", "delta", "tool", "reply", "turn_failed"];

const FOLD = {
  message: (conversation, event) => add(conversation, event.message),
  delta: (conversation, event) => (draftOf(conversation).text += event.text),
  tool: (conversation, event) => draftOf(conversation).tool_calls.push(event.call),
  reply(conversation, event) {
    if (!event.proactive) return finishTurn(conversation, event);
    add(conversation, { ...event, role: "assistant", id: `${event.message_id}:sent` });
  },
  approval(conversation, { approval, state }) {
    const others = conversation.approvals.filter(({ id }) => id !== approval.id);
    conversation.approvals = state === "pending" ? [...others, approval] : others;
  },
  rated: (conversation, { score }) => (conversation.score = score),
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
  if (hasContent(reply)) add(conversation, reply);
}

const hasContent = ({ role, text, tool_calls, status }) =>
  role !== "assistant" || text || tool_calls.length || status !== "complete";

/** A turn that broke off before its first word stores no reply. It gets one, to say so. */
function withOutcomes(conversation) {
  const messages = conversation.messages.flatMap((message, index, all) => {
    const { id, role, status, error, at } = message;
    const reply = { ...emptyReply(), id: `${id}:reply`, status, error, at };
    const brokeOff = role !== "assistant" && status !== "complete";
    const unanswered = brokeOff && !all.slice(index).some((each) => each.id === reply.id);
    return unanswered ? [message, reply] : [message];
  });
  return { ...conversation, messages: messages.filter(hasContent) };
}
