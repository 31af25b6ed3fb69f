// The conversation as list items. Text goes into the page only through textContent.

import { isLive } from "./chat.js";

const STATUS = {
  waiting: "Waiting for its turn",
  retrying: "The assistant is not answering. It will be asked again.",
  stopped: "This reply was not finished.",
  failed: "The assistant could not answer this.",
};
const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const TOOLS = {
  read_orders: "Looked up your orders",
  remember: "Made a note",
  forget: "Removed a note",
};

// `asked` has the approvals of the refunds above this one.
function refund({ state, input, approval }, asked) {
  if (approval && asked.has(approval.id)) {
    return { className: "step", text: "That order had a refund waiting, so no second was filed" };
  }
  asked.add(approval?.id);
  const what = `Refund of ${dollars.format(input.cents / 100)} for order ${input.order_id}`;
  const lines = {
    "approval-requested": ["waiting", `${what} is `, "waiting for approval"],
    "output-available": ["approved", `${what} paid`],
    "output-denied": ["denied", `${what} denied`],
    "output-error": ["denied", `${what} ${approval ? "approved, but " : ""}not paid`],
  };
  const [kind, text, link] = lines[state] ?? ["", `${what} under way`];
  return { className: `step ${kind}`, text, link };
}

function linesOf(message, streamed, isLast, asked) {
  const { role, parts, metadata } = message;
  const lines = parts.flatMap((part) => {
    if (part.type === "text") return { className: role, text: part.text };
    if (part.type === "tool-refund") return refund(part, asked);
    const text = part.state === "output-available" && TOOLS[part.type.slice("tool-".length)];
    return text ? { className: "step", text } : [];
  });
  if (role === "user") return lines;
  if (metadata.status === "running") {
    const stored = parts.filter((part) => part.type === "step-start").length;
    lines.push({ className: "assistant writing", text: (streamed ?? []).slice(stored).join("") });
  }
  if (STATUS[metadata.status]) {
    lines.push({ className: `step status ${metadata.status}`, text: STATUS[metadata.status] });
  }
  const buttons = [];
  if (metadata.status === "done" && lines.at(-1)?.className === "assistant") {
    buttons.push({ action: "up", label: "Helpful", pressed: metadata.thumb === "up" });
    buttons.push({ action: "down", label: "Not helpful", pressed: metadata.thumb === "down" });
  }
  if (isLast && !isLive(message) && metadata.status !== "paused") {
    const label = metadata.status === "failed" ? "Try again" : "Regenerate";
    buttons.push({ action: "regenerate", label });
  }
  return buttons.length ? [...lines, { className: "actions", buttons }] : lines;
}

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Items that have not changed are left alone, so that focus stays and nothing is read out twice.
function update(parent, wanted, create, fill) {
  const old = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const keys = new Set(wanted.map(({ key }) => key));
  old.forEach((child, key) => keys.has(key) || child.remove());
  wanted.forEach((each, at) => {
    const child = old.get(each.key) ?? create(each);
    child.dataset.key = each.key;
    if (parent.children[at] !== child) parent.insertBefore(child, parent.children[at] ?? null);
    fill(child, each);
  });
}

function fillButton(button, { label, pressed }) {
  if (button.textContent !== label) button.textContent = button.title = label;
  button.ariaPressed = pressed ?? null;
}

function fillItem(item, { text = "", link = "", buttons }) {
  if (buttons) {
    const keyed = buttons.map((button) => ({ ...button, key: button.action }));
    update(item, keyed, ({ action }) => make("button", { value: action }), fillButton);
  } else if (item.textContent !== text + link) {
    item.textContent = text;
    if (link) item.append(make("a", { href: "/inbox", textContent: link }));
  }
}

function createItem({ className, id }) {
  const item = make("li", { className });
  item.dataset.message = id;
  // A screen reader is given the reply once, when it is whole.
  if (/writing|actions/.test(className)) item.ariaLive = "off";
  if (className.includes("writing")) item.ariaHidden = "true";
  return item;
}

export function showThread(list, messages, streamed) {
  const asked = new Set();
  const lines = messages.flatMap((message) => {
    const { id } = message;
    const own = linesOf(message, streamed.get(id), message === messages.at(-1), asked);
    return own.map((line, at) => ({ ...line, id, key: `${id} ${at} ${line.className}` }));
  });
  update(list, lines, createItem, fillItem);
  list.ariaBusy = null;
}
