// A client for chat_app's Vercel protocol, in place of useChat, so that the desk needs no Node.
// The stored messages are the truth, and a stream only adds the text that is still being written.

export const isLive = (message) =>
  ["waiting", "running", "retrying"].includes(message.metadata.status);

export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new TypeError("The desk cannot be reached.");
  });
  if (response.ok) return response;
  const text = await response.text();
  const page = new DOMParser().parseFromString(text, "text/html");
  throw new Error(page.querySelector("[role=alert]")?.textContent ?? text);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let buffer = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const events = (buffer + read.value).split("\n\n");
    buffer = events.pop();
    const data = events.filter((event) => event.startsWith("data: {"));
    yield* data.map((event) => JSON.parse(event.slice("data: ".length)));
  }
}

export class Chat {
  messages = [];
  // By the id of a reply that is being streamed, the text of each of its steps.
  streamed = new Map();
  #asked = 0;
  #shown = 0;
  #following = null;

  constructor(id, onChange) {
    Object.assign(this, { id, onChange, url: `/chat/${id}` });
  }

  // Loads the messages, and follows a reply if one is under way, whichever tab asked for it.
  async refresh() {
    const number = ++this.#asked;
    const messages = await (await request(this.url)).json();
    if (number < this.#shown) return; // a later answer has overtaken this one
    this.#shown = number;
    this.messages = messages;
    this.onChange();
    if (messages.some(isLive) && !this.#following && !document.hidden) this.#follow();
  }

  // A browser has six connections to a host, so a tab that nobody sees must not keep one.
  leave() {
    this.#following?.abort();
  }

  // Sending the same message again is harmless. With keepalive, it arrives even if the page goes.
  async send(message) {
    const response = await this.#post({ trigger: "submit-message", message }, { keepalive: true });
    response.body.cancel(); // it is stored, and refresh() will follow its reply
  }

  async regenerate(reply) {
    const message = this.messages[this.messages.findIndex(({ id }) => id === reply.id) - 1];
    const body = { trigger: "regenerate-message", messageId: reply.id, message };
    const error = await this.#read(await this.#post(body));
    if (error?.includes("as it was")) throw new Error("No new reply came, so the old one stays.");
  }

  stop(reply) {
    return request(`${this.url}/stop?reply=${reply.id}`, { method: "POST" });
  }

  #post(body, options = {}) {
    const headers = { "Content-Type": "application/json" };
    const json = JSON.stringify({ id: this.id, ...body });
    return request("/chat/", { method: "POST", headers, body: json, ...options });
  }

  // If the stream breaks, the next refresh() starts another.
  async #follow() {
    const { signal } = (this.#following = new AbortController());
    await request(`${this.url}/stream`, { signal })
      .then((response) => response.status === 204 || this.#read(response))
      .catch(() => {});
    this.#following = null;
  }

  // Gives the error that the stream ended with, if any.
  async #read(response) {
    const ids = [];
    let steps, error;
    try {
      for await (const chunk of chunks(response)) {
        if (chunk.type === "start") {
          ids.push(chunk.messageId);
          this.streamed.set(chunk.messageId, (steps = []));
        }
        if (chunk.type === "start-step") steps.push("");
        if (chunk.type === "reset-step") steps[steps.length - 1] = "";
        if (chunk.type === "text-delta") steps[steps.length - 1] += chunk.delta;
        if (chunk.type === "error") error = chunk.errorText;
        if (/^(tool-|message-metadata|error)/.test(chunk.type)) await this.refresh();
        this.onChange();
      }
    } finally {
      ids.forEach((id) => this.streamed.delete(id));
    }
    return error;
  }
}
