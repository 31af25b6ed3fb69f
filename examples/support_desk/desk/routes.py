"""The pages and what their forms do."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Path, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import selectinload

from sa_agent import Usage
from sa_agent.events import Event

from . import stand_in
from .models import Customer, Ticket
from .web import page

router = APIRouter()


async def open_session(request: Request) -> AsyncIterator[AsyncSession]:
    async with request.app.state.sessions() as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session)]
Id = Annotated[int, Path(gt=0, lt=2**31)]
Typed = Annotated[str, Form()]
#: Hangul's fillers count as letters, and show nothing.
BLANK_LETTERS = dict.fromkeys([0x115F, 0x1160, 0x3164, 0xFFA0])


async def find_ticket(session: Session, ticket_id: Id) -> Ticket:
    if ticket := await session.get(Ticket, ticket_id):
        return ticket
    raise HTTPException(404, "There is no such ticket.")


ThisTicket = Annotated[Ticket, Depends(find_ticket)]


def show(ticket: Ticket) -> Response:
    return RedirectResponse(f"/tickets/{ticket.id}", 303)


@router.get("/")
async def customers(request: Request, session: Session) -> Response:
    everyone = select(Customer).options(selectinload(Customer.tickets)).order_by(Customer.id)
    return page(request, "customers.html", customers=await session.scalars(everyone))


@router.post("/customers/{customer_id}/tickets")
async def open_ticket(session: Session, customer_id: Id, subject: Typed = "") -> Response:
    if await session.get(Customer, customer_id) is None:
        raise HTTPException(404, "There is no such customer.")
    subject = " ".join(subject.split())
    if not (re.search(r"[^\W_]", subject.translate(BLANK_LETTERS)) and "\0" not in subject):
        raise HTTPException(422, "A subject needs a letter or a digit.")
    if len(subject) > 100:
        raise HTTPException(422, "A subject can have up to 100 characters.")
    session.add(ticket := Ticket(customer_id=customer_id, subject=subject))
    await session.commit()
    return show(ticket)


@router.get("/tickets/{ticket_id}")
async def conversation(request: Request, ticket: ThisTicket) -> Response:
    """Its script gets the messages from `chat_app`."""
    return page(request, "ticket.html", ticket=ticket, facts=await ticket.agent.aio.facts())


@router.post("/tickets/{ticket_id}/thumbs/{seq}", status_code=204)
async def thumb(
    ticket: ThisTicket, seq: Id, thumb: Annotated[Literal["up", "down"] | None, Form()] = None
) -> None:
    await ticket.agent.aio.annotate(seq, thumb=thumb)


@router.get("/inbox")
async def inbox(request: Request, session: Session, changed: str = "") -> Response:
    waiting = select(Ticket).where(Ticket.agent.awaiting_approval).order_by(Ticket.id)
    refunds = [
        (ticket, approval)
        for ticket in await session.scalars(waiting)
        for approval in await ticket.agent.aio.pending()
    ]
    return page(request, "inbox.html", refunds=refunds, changed=changed)


@router.post("/tickets/{ticket_id}/approvals/{approval_id}/approve")
async def approve(ticket: ThisTicket, approval_id: str) -> Response:
    events = ticket.agent.aio.stream_approve(approval_id, wait=10)
    return await decide(ticket, approval_id, "approved", events)


@router.post("/tickets/{ticket_id}/approvals/{approval_id}/deny")
async def deny(ticket: ThisTicket, approval_id: str, reason: Typed = "") -> Response:
    if len(reason) > 200:
        raise HTTPException(422, "A reason can have up to 200 characters.")
    events = ticket.agent.aio.stream_deny(approval_id, reason.strip(), wait=10)
    return await decide(ticket, approval_id, "denied", events)


async def decide(
    ticket: Ticket, approval_id: str, decision: str, events: AsyncGenerator[Event, None]
) -> Response:
    """Waits for the refund, and leaves the model's reply to the chat's worker."""
    agent = ticket.agent.aio
    async with aclosing(events):
        try:
            while not await agent.outcome(approval_id):
                if await anext(events, None) is None:
                    break
        except Exception:
            if not await agent.outcome(approval_id):
                raise
    if outcome := await agent.outcome(approval_id):
        if (status := outcome.metadata["approval"]["status"]) != decision:
            raise HTTPException(409, f"That refund was already {status}.")
        return show(ticket)
    # It would have written something other than the inbox showed, so it waits again.
    newest = max(await agent.pending(), key=lambda each: each.requested_at, default=None)
    return RedirectResponse(f"/inbox?changed={newest.id if newest else ''}#changed", 303)


@router.get("/costs")
async def costs(request: Request, session: Session) -> Response:
    """A ticket's usage has every request that was paid for, also of a reply that was not kept."""
    totals: dict[Customer, Usage] = {}
    for ticket in await session.scalars(select(Ticket).order_by(Ticket.customer_id)):
        if (usage := await ticket.agent.aio.usage()).requests:
            totals[ticket.customer] = totals.get(ticket.customer, Usage()) + usage
    return page(request, "costs.html", totals=totals, price=stand_in.PRICE)
