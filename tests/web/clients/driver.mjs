// The real clients, driven by one JSON command on each line. It is run from where they are installed.
import { createInterface } from "node:readline";
import { HttpAgent } from "@ag-ui/client";
import * as ai6 from "ai6";
import * as ai7 from "ai7";

class Vercel {
  constructor({ kind, api, id, headers }) {
    const ai = (this.ai = { ai6, ai7 }[kind]);
    const state = {
      status: "ready",
      messages: [],
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      popMessage: () => (state.messages = state.messages.slice(0, -1)),
      replaceMessage: (at, message) => (state.messages = state.messages.with(at, structuredClone(message))),
      snapshot: structuredClone,
    };
    const prepareReconnectToStreamRequest = () =>
      this.from ? { api: `${api}/${id}/stream?from=${this.from}` } : {};
    this.url = `${api}/${id}`;
    this.headers = headers;
    this.asked = [];
    this.chat = new (class extends ai.AbstractChat {})({
      id,
      state,
      transport: new ai.DefaultChatTransport({ api, headers, prepareReconnectToStreamRequest }),
      onToolCall: ({ toolCall }) => void this.asked.push(toolCall.toolCallId),
    });
  }

  state() {
    const { messages, error } = this.chat;
    const parts = messages.flatMap((message) => message.parts);
    const approvals = messages.flatMap((message) => message.metadata?.mayApprove ?? []);
    const waits = (id) => parts.some((p) => p.approval?.id === id && p.state === "approval-requested");
    const wouldLoop =
      this.ai.lastAssistantMessageIsCompleteWithToolCalls({ messages }) ||
      this.ai.lastAssistantMessageIsCompleteWithApprovalResponses({ messages });
    return { messages, error: error?.message, approvals: approvals.filter(waits), asked: this.asked, wouldLoop };
  }

  async load() {
    const messages = await (await fetch(this.url, { headers: this.headers })).json();
    if (messages.length) await this.ai.validateUIMessages({ messages });
    this.chat.messages = messages;
    this.chat.clearError();
  }

  send(text, files = []) {
    const url = ({ type, data }) => `data:${type};base64,${data}`;
    const parts = files.map((f) => ({ type: "file", mediaType: f.type, filename: f.name, url: url(f) }));
    return this.chat.sendMessage(text ? { text, files: parts } : { files: parts });
  }

  edit(messageId, text) {
    return this.chat.sendMessage({ text, messageId });
  }

  regenerate() {
    return this.chat.regenerate();
  }

  async decide(decisions) {
    for (const decision of decisions) await this.chat.addToolApprovalResponse(decision);
    await this.chat.sendMessage();
  }

  async resolve(toolCallId, output, errorText) {
    const result = errorText ? { state: "output-error", errorText } : { output };
    await this.chat.addToolOutput({ toolCallId, ...result });
    const holds = (message) => message.parts.some((part) => part.toolCallId === toolCallId);
    // What `sendAutomaticallyWhen` does, which could not be awaited.
    await this.chat.makeRequest({ trigger: "submit-message", messageId: this.chat.messages.find(holds).id });
  }

  rejoin(from) {
    this.from = from;
    return this.chat.resumeStream();
  }

  leave() {
    return this.chat.stop();
  }
}

class AgUi {
  constructor({ api, id, headers }) {
    this.url = `${api}/${id}`;
    this.headers = headers;
    this.asked = [];
    this.agent = new HttpAgent({ url: api, threadId: id, headers });
  }

  state() {
    const { messages, pendingInterrupts } = this.agent;
    const { error, asked, outcome } = this;
    return { messages, error, asked, outcome, approvals: pendingInterrupts.map(({ id }) => id) };
  }

  async run(parameters = {}) {
    this.error = undefined;
    const subscriber = {
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onRunFinishedEvent: ({ event }) => {
        this.outcome = event.outcome;
        this.asked.push(...(event.outcome?.pendingToolCallIds ?? []));
      },
    };
    await this.agent.runAgent(parameters, subscriber).catch((error) => (this.error = error.message));
  }

  async load() {
    this.agent.setMessages(await (await fetch(this.url, { headers: this.headers })).json());
  }

  send(text, files = []) {
    const parts = files.map(({ type, data, name }) => ({
      type: type.startsWith("image/") ? "image" : "document",
      source: { type: "data", value: data, mimeType: type },
      metadata: { filename: name },
    }));
    const content = files.length ? [...(text ? [{ type: "text", text }] : []), ...parts] : text;
    this.agent.addMessage({ id: crypto.randomUUID(), role: "user", content });
    const resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    return this.run(resume.length ? { resume } : {});
  }

  edit(id, content) {
    const { messages } = this.agent;
    const before = messages.slice(0, messages.findIndex((message) => message.id === id));
    this.agent.setMessages([...before, { id, role: "user", content }]);
    return this.run();
  }

  regenerate() {
    const { messages } = this.agent;
    this.agent.setMessages(messages.slice(0, messages.findLastIndex(({ role }) => role === "user") + 1));
    return this.run();
  }

  decide(decisions) {
    const resume = decisions.map(({ id, ...payload }) => ({ interruptId: id, status: "resolved", payload }));
    return this.run({ resume });
  }

  resolve(toolCallId, output, error) {
    const message = { id: crypto.randomUUID(), role: "tool", toolCallId, content: JSON.stringify(output) };
    this.agent.addMessage(error ? { ...message, error } : message);
    return this.run();
  }

  rejoin() {
    this.agent.setMessages([]);
    return this.run();
  }

  leave() {
    this.agent.abortRun();
  }
}

const clients = new Map();
const commands = {
  open: (name, options) => {
    const client = new (options.kind === "ag-ui" ? AgUi : Vercel)(options);
    clients.set(name, Object.assign(client, { running: [] }));
  },
  start: (name, method, args) => {
    const client = clients.get(name);
    client.running.push(Promise.resolve(client[method](...args)).catch((error) => error));
  },
  settle: async (name) => {
    const failure = (await Promise.all(clients.get(name).running.splice(0))).find((e) => e instanceof Error);
    if (failure) throw failure;
  },
  state: (name) => clients.get(name).state(),
  close: async (name) => {
    await clients.get(name).leave();
    clients.delete(name);
  },
};

const say = process.stdout.write.bind(process.stdout);
console.log = console.error;
// Aborting an AG-UI run rejects a promise that its client does not keep.
process.on("unhandledRejection", (error) => console.error(error));
createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", async (line) => {
    const [command, ...args] = JSON.parse(line);
    try {
      say(`${JSON.stringify({ value: await commands[command](...args) })}\n`);
    } catch (error) {
      say(`${JSON.stringify({ failure: String(error) })}\n`);
    }
  });
