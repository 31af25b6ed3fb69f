// The ticket's page: its message box, its buttons, and keeping up with other tabs.

import { Chat, isLive, request } from "./chat.js";
import { showThread } from "./thread.js";

const LONGEST = 4000;
const [form, thread, problem] = ["composer", "thread", "problem"].map((id) =>
  document.getElementById(id),
);
const { text, stop } = form.elements;
const chat = new Chat(document.getElementById("chat").dataset.ticket, show);

// Messages that the desk has not listed yet, and one that it may not have got.
let sending = [];
let unsent = null;
let stored = null;
let isAway = false;

function say(message = "") {
  Object.assign(problem, { hidden: !message, textContent: message });
  isAway = false;
}

const isStored = (message) => chat.messages.some(({ id }) => id === message.id);

function show() {
  sending = sending.filter((message) => !isStored(message));
  if (unsent && isStored(unsent)) { // only the answer was lost
    if (text.value === unsent.parts[0].text) text.value = "";
    unsent = null;
    say();
  }
  showThread(thread, [...chat.messages, ...sending], chat.streamed);
  if (document.activeElement === stop && !chat.messages.some(isLive)) text.focus();
  stop.hidden = !chat.messages.some(isLive);
  const now = JSON.stringify(chat.messages);
  if (now !== stored) showCustomer().catch(() => (stored = null));
  stored = now;
}

// The orders and facts, which a turn may have changed.
let customerAsked = 0;
async function showCustomer() {
  const number = ++customerAsked;
  const html = await (await request(location.pathname)).text();
  const page = new DOMParser().parseFromString(html, "text/html");
  const [old, fresh] = [document, page].map((each) => each.getElementById("customer"));
  if (number === customerAsked && !old.isEqualNode(fresh)) old.replaceWith(fresh);
}

async function refresh() {
  try {
    await chat.refresh();
    if (isAway) say();
  } catch (error) {
    if (problem.hidden) {
      say(error.message);
      isAway = true;
    }
  }
}

async function act(work) {
  say();
  await work().catch((error) => say(error.message));
  await refresh();
}

form.addEventListener("submit", (submit) => {
  submit.preventDefault();
  text.focus();
  const typed = text.value;
  const length = [...typed].length;
  if (!typed.trim()) return;
  if (length > LONGEST) {
    const [has, most] = [length, LONGEST].map((number) => number.toLocaleString("en-US"));
    return say(`That is ${has} characters, and a message can have ${most}. It was not sent.`);
  }
  // A second try keeps the id of the first, in case that did arrive.
  const id = unsent?.parts[0].text === typed ? unsent.id : crypto.randomUUID();
  const message = { id, role: "user", metadata: {}, parts: [{ type: "text", text: typed }] };
  [text.value, unsent, sending] = ["", null, [...sending, message]];
  show();
  act(() =>
    chat.send(message).catch((error) => {
      if (isStored(message)) return;
      [unsent, sending] = [message, sending.filter((each) => each !== message)];
      text.value = [typed, text.value].filter(Boolean).join("\n");
      show();
      throw error instanceof TypeError ? new Error("That did not arrive. Send it again.") : error;
    }),
  );
});

text.addEventListener("keydown", (key) => {
  if (key.key !== "Enter" || key.shiftKey || key.isComposing) return;
  key.preventDefault();
  form.requestSubmit();
});

stop.addEventListener("click", (click) => {
  if (click.detail < 2) act(() => chat.stop(chat.messages.find(isLive))); // once for a double click
});

thread.addEventListener("click", ({ target: button }) => {
  if (!button.matches("button")) return;
  const reply = chat.messages.find(({ id }) => id === button.closest("li").dataset.message);
  if (button.value === "regenerate") {
    text.focus(); // since the button is about to go
    return act(() => chat.regenerate(reply));
  }
  const body = new URLSearchParams(button.ariaPressed === "true" ? {} : { thumb: button.value });
  act(() => request(`${location.pathname}/thumbs/${reply.metadata.seq}`, { method: "POST", body }));
});

document.addEventListener("visibilitychange", () => (document.hidden ? chat.leave() : refresh()));

// Another tab may write, and a colleague may decide a refund.
while (true) {
  await refresh();
  await new Promise((done) => setTimeout(done, document.hidden ? 10_000 : 1000));
}
