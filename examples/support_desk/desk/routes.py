"""The pages and what their forms do."""

from collections.abc import AsyncIterator
from typing import Annotated
from uuid import uuid4

from fastapi import APIRouter, Depends, Form, HTTPException, Path, Request, Response
from fastapi.responses import RedirectResponse
from sqlalchemy import select
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import selectinload

from . import stand_in
from .models import Customer, Ticket
from .web import ReplyStream, page

router = APIRouter()


async def open_session(request: Request) -> AsyncIterator[AsyncSession]:
    async with request.app.state.sessions() as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session)]
Id = Annotated[int, Path(gt=0, lt=2**31)]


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
async def open_ticket(
    session: Session,
    customer_id: Id,
    subject: Annotated[str, Form(max_length=100, pattern=r"^[^\x00]+$")],
) -> Response:
    if await session.get(Customer, customer_id) is None:
        raise HTTPException(404, "There is no such customer.")
    session.add(ticket := Ticket(customer_id=customer_id, subject=subject))
    await session.commit()
    return show(ticket)


@router.get("/tickets/{ticket_id}")
async def conversation(request: Request, ticket: ThisTicket) -> Response:
    return page(
        request,
        "ticket.html",
        ticket=ticket,
        messages=await ticket.agent.aio.messages(),
        pending=await ticket.agent.aio.pending(),
        facts=await ticket.agent.aio.facts(),
        key=uuid4().hex,
    )


@router.post("/tickets/{ticket_id}/messages")
async def send_message(
    ticket: ThisTicket, text: Annotated[str, Form(max_length=4000)], key: Annotated[str, Form()]
) -> Response:
    return ReplyStream(ticket.agent.aio.stream(text, key=key))


@router.post("/tickets/{ticket_id}/resume", status_code=204)
async def resume(ticket: ThisTicket) -> None:
    """Wait for a turn that is still running, or finish one that a crash or an error cut short."""
    await ticket.agent.aio.resume()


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
    reply = await ticket.agent.aio.approve(approval_id)
    if reply.pending and not await ticket.agent.aio.outcome(approval_id):
        # It would have written something other than the inbox showed, so it waits again.
        newest = max(reply.pending, key=lambda approval: approval.requested_at)
        return RedirectResponse(f"/inbox?changed={newest.id}", 303)
    return show(ticket)


@router.post("/tickets/{ticket_id}/approvals/{approval_id}/deny")
async def deny(
    ticket: ThisTicket, approval_id: str, reason: Annotated[str, Form(max_length=200)] = ""
) -> Response:
    await ticket.agent.aio.deny(approval_id, reason.strip())
    return show(ticket)


@router.get("/costs")
async def costs(request: Request, session: Session) -> Response:
    usage = Ticket.agent.stats(by=["owner", "model"], roles=["assistant"]).subquery()
    rows = await session.execute(
        select(Customer.name, usage)
        .join(usage, usage.c.owner == Customer.id)
        .order_by(Customer.name, usage.c.model)
    )
    return page(request, "costs.html", rows=rows.all(), stand_in=stand_in)
