"""SmolLM2-135M-Instruct on llama-server. It is too small to call tools."""

from pydantic import BaseModel
from pydantic_ai import NativeOutput
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


class Person(BaseModel):
    name: str


def test_a_real_model_remembers_streams_and_follows_a_schema(make_app, llama_url):
    app = make_app("psycopg-column")
    model = OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url=llama_url, api_key="none"))
    settings = {"temperature": 0, "max_tokens": 32}
    app.ticket(model=model, settings=settings).ask("remember my name is Robert")

    pieces = []
    reply = app.load().talk("What is my name?", stream=pieces.append)
    assert "Robert" in reply.text
    assert len(pieces) > 1
    assert "".join(pieces) == reply.text
    assert reply.usage.output_tokens > 0
    assert "Robert" not in app.another(2).ask("What is my name?")
    assert app.load().ask("Give my name as JSON.", schema=NativeOutput(Person)).name == "Robert"
