"""The HTTP plumbing: templates, and keeping other sites out."""

import logging
import os
from pathlib import Path
from typing import Any

from fastapi import HTTPException, Request
from fastapi.responses import Response
from fastapi.templating import Jinja2Templates
from jinja2 import Environment, FileSystemLoader

from .models import MODEL_VARIABLE, dollars

HERE = Path(__file__).parent
HEADERS = {
    # No outside resource, no inline script, and no framing of the Approve button.
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    # Or the Back button would show a stale conversation.
    "Cache-Control": "no-store",
}

log = logging.getLogger(__name__)
templates = Jinja2Templates(
    env=Environment(loader=FileSystemLoader(HERE / "templates"), autoescape=True)
)
templates.env.filters["dollars"] = dollars


def page(request: Request, name: str, status: int = 200, **context: Any) -> Response:
    context["real_model"] = os.environ.get(MODEL_VARIABLE)
    return templates.TemplateResponse(request, name, context, status, HEADERS)


async def refuse_other_sites(request: Request) -> None:
    """With no login, any page in the browser could otherwise post a form here."""
    own = f"{request.url.scheme}://{request.url.netloc}"
    if request.method != "GET" and request.headers.get("origin") != own:
        raise HTTPException(403, "Only the desk's own pages may do that.")
