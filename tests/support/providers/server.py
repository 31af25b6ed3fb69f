"""The server: record each request, check it, then play the next step of the script."""

import json
import re
import secrets
import threading
import traceback
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from . import clients
from .anthropic import Anthropic
from .bedrock import Bedrock
from .chat import Chat, DeepSeek
from .google import Google
from .protocol import Api, Exchange, data_event
from .refusals import Fault
from .request import Rejection, Request
from .responses import Responses
from .script import Answer, Call, ContextOverflow, Cut, HttpError, Json, Step, Usage
from .transport import Listener, Response

if TYPE_CHECKING:
    from pydantic_ai.models import Model
    from pydantic_ai.providers import Provider

API_KEY = "test-key"
MODEL_NAMES = {
    "openai-chat": "gpt-4o",
    "openai-responses": "gpt-5.6-sol",
    "anthropic": "claude-sonnet-4-6",
    "deepseek": "deepseek-v4-pro",
    "google": "gemini-3.8-flash",
    "bedrock": "global.anthropic.claude-sonnet-4-6",
}
APIS = tuple(MODEL_NAMES)

_PATHS = {
    "openai-chat": "/openai/v1/chat/completions",
    "openai-responses": "/openai/v1/responses",
    "anthropic": "/anthropic/v1/messages",
    "deepseek": "/deepseek/chat/completions",
    "google": "/google/v1(beta)?/models/.+:(generateContent|streamGenerateContent)",
    "bedrock": "/bedrock/model/.+/converse(-stream)?",
}

Responder = Callable[[Request], Step]


class ProviderServer:
    """Serves all the APIs from one script, inside a `with` block.

    A rejected request uses up no step. A request that finds no step is itself rejected, so an
    unexpected model call cannot go unnoticed.
    """

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self.rejections: list[Rejection] = []
        self.api_keys = {API_KEY}
        self._apis: dict[str, Api] = {
            "openai-chat": Chat(),
            "openai-responses": Responses(),
            "anthropic": Anthropic(),
            "deepseek": DeepSeek(),
            "google": Google(),
            "bedrock": Bedrock(),
        }
        self._steps: deque[Step | Responder] = deque()
        self._default: Step | Responder | None = None
        self._closing = threading.Event()

    def __enter__(self) -> Self:
        self._listener = Listener(self._serve)
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._closing.set()
        self._listener.close()

    def script(self, *steps: Step | Responder) -> None:
        """Queue one step for each request. A function runs on the request's thread."""
        self._steps.extend(steps)

    def always(self, step: Step | Responder) -> None:
        """Answer so whenever the queue is empty."""
        self._default = step

    def base_url(self, api: str) -> str:
        path = "openai/v1" if api.startswith("openai") else api
        return f"http://127.0.0.1:{self._listener.server_port}/{path}"

    def environment(self) -> dict[str, str]:
        """Variables that point model strings, such as "anthropic:…", at this server."""
        return {
            **clients.one_certificate(),
            "OPENAI_BASE_URL": self.base_url("openai"),
            "OPENAI_API_KEY": API_KEY,
            "ANTHROPIC_BASE_URL": self.base_url("anthropic"),
            "ANTHROPIC_API_KEY": API_KEY,
            "GOOGLE_GEMINI_BASE_URL": self.base_url("google"),
            "GOOGLE_API_KEY": API_KEY,
            "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": self.base_url("bedrock"),
            "AWS_ACCESS_KEY_ID": API_KEY,
            "AWS_SECRET_ACCESS_KEY": "test-secret",
            "AWS_DEFAULT_REGION": clients.REGION,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_MAX_ATTEMPTS": "1",
            # No variable moves DeepSeek's URL, so "deepseek:…" must fail, not call the real one.
            "DEEPSEEK_API_KEY": "",
        }

    def provider(self, api: str, api_key: str = API_KEY) -> "Provider[Any]":
        return clients.provider(api, self.base_url(api), api_key)

    def model(self, api: str, name: str | None = None, api_key: str = API_KEY) -> "Model":
        from pydantic_ai.models import infer_model

        provider = self.provider(api, api_key)
        return infer_model(f"{api}:{name or MODEL_NAMES[api]}", lambda _: provider)

    def _serve(self, path: str, headers: dict[str, str], raw: bytes) -> Response:
        name = next((name for name in APIS if re.fullmatch(_PATHS[name], path)), "unknown")
        api, request = self._apis.get(name, Chat()), Request(name, path, raw, headers, body={})
        try:
            self._admit(api, request)
            return self._play(api, request, self._next_step(request))
        except Rejection as rejection:
            rejection.request = request
            self.rejections.append(rejection)
            return api.error(Fault(rejection.status, rejection.message, rejection.fields))

    def _admit(self, api: Api, request: Request) -> None:
        try:
            request.body = _parse(request.raw)
        finally:
            self.requests.append(request)
        if request.api == "unknown":
            raise Rejection("path", "No such endpoint.", status=404)
        if request.api_key not in self.api_keys:
            status, message, fields = api.refusals["key"]
            raise Rejection("api-key", message, status, **fields)
        try:
            if not (request.model and (request.messages or "previous_response_id" in request.body)):
                raise Rejection("malformed", "A model and at least one message are required.")
            api.check(request)
        except (KeyError, TypeError, AttributeError) as error:
            raise Rejection("malformed", f"A field is missing or mistyped: {error!r}") from error

    def _next_step(self, request: Request) -> Step:
        step: Step | Responder | None
        try:
            step = self._steps.popleft()
        except IndexError:
            step = self._default
        if callable(step):
            try:
                step = step(request)
            except Exception as error:
                raise Rejection("script", traceback.format_exc()) from error
        if step is None:
            raise Rejection("script", "The test's script has no step for this request.")
        return step

    def _play(self, api: Api, request: Request, step: Step) -> Response:
        if isinstance(step, Cut):
            return self._answer(api, request, _as_answer(step.answer), step)
        if isinstance(step, str | Call | Answer):
            return self._answer(api, request, _as_answer(step), None)
        self._closing.wait(step.delay)
        if isinstance(step, HttpError):
            headers = {"retry-after-ms": "1"} if step.retry else {"x-should-retry": "false"}
            fault = Fault(step.status, "The request could not be served. Try again later.")
        else:
            headers = {"x-should-retry": "false"}
            fault = api.refusals["overflow" if isinstance(step, ContextOverflow) else step.kind]
        if fault.status == 200 and request.streamed:
            return Response(200, iter([data_event(fault.fields)]), api.stream_type)
        response = api.error(fault)
        return replace(response, headers=response.headers | headers)

    def _answer(self, api: Api, request: Request, answer: Answer, cut: Cut | None) -> Response:
        self._closing.wait(answer.delay)
        request.usage = Usage(*answer.usage) if answer.usage else _estimate(request, answer)
        exchange = Exchange(request, answer, request.usage, secrets.token_hex(8), cut is not None)
        reset = cut is not None and cut.reset
        if request.streamed:
            events = list(api.events(exchange))[: cut.events if cut else None]
            paced = self._paced(events, answer.chunk_delay)
            return Response(200, paced, api.stream_type, reset=reset)
        body = json.dumps(api.response(exchange)).encode()
        return Response(
            200, body[: len(body) // 2] if cut else body, "application/json", reset=reset
        )

    def _paced(self, events: list[bytes], seconds: float) -> Iterator[bytes]:
        yield from events[:1]
        for event in events[1:]:
            self._closing.wait(seconds)
            yield event


def _as_answer(step: Answer | Call | str) -> Answer:
    if isinstance(step, str):
        return Answer(step)
    return Answer(calls=[step]) if isinstance(step, Call) else step


def _parse(raw: bytes) -> Json:
    try:
        body = json.loads(raw.decode())
        # Python's parser takes lone surrogates and NaN; the services' parsers do not.
        json.dumps(body, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise Rejection("invalid-json", f"The request body is not valid JSON: {error}") from error
    return body


def _estimate(request: Request, answer: Answer) -> Usage:
    output = answer.text + answer.thinking + "".join(call.raw_args for call in answer.calls)
    return Usage(len(request.raw) // 4, len(output) // 4 + 1)
