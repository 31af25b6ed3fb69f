"""``budget=``, and what a response has cost."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from pydantic_ai.messages import ModelRequestAttempt, ModelResponse
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.usage import RequestUsage

from ..core.lease import Lease
from ..errors import ConfigError, OverBudget
from ..state.message import Usage
from ..state.model_messages import from_usage
from . import compat


class Budget:
    def __init__(self, lease: Lease) -> None:
        self._lease = lease
        self._has_limit = False

    def check_model(self, model: Model) -> None:
        """In the claim, so that a model which cannot be used stores no prompt."""
        name = _unpriced(model) if self._lease.spec.config.budget else None
        if name and self._left() is not None:
            raise self._no_price(name)

    async def allow(self, model: Model) -> None:
        """Just before a request."""
        lease = self._lease
        if lease.spec.config.budget is None:
            return
        if lease.state.document.changes.paid:  # the budget must know of it
            await lease.save(lambda state: None)
        left = await lease.consult(self._left)
        self._has_limit = left is not None
        if left is not None and (name := _unpriced(model)):
            raise self._no_price(name)
        if left is not None and left <= 0:
            turn = lease.state.document.turn
            resume = ", or resume()" if turn and not (turn.replacing or turn.paused) else ""
            raise OverBudget(
                f"{lease.label} has used up its budget, so the model was not asked. After a "
                f"top-up, make the same call again{resume}."
            )

    def check_priced(self, response: ModelResponse) -> None:
        """For a model that states its own costs, or has not said what it used."""
        if self._has_limit and _cost(response) is None:
            raise self._no_price(response.model_name or "its model")

    def _left(self) -> Decimal | float | None:
        lease, budget = self._lease, self._lease.spec.config.budget
        assert budget is not None
        left: object = lease.settled(budget(lease.row), "budget")
        if left is None or (
            isinstance(left, Decimal | float | int) and not isinstance(left, bool) and left == left
        ):
            return left
        raise ConfigError(f"The budget of {lease.label} must give a number or None, not {left!r}.")

    def _no_price(self, name: str) -> ConfigError:
        return ConfigError(
            f"{self._lease.label} has a budget, but no price is known for {name}. Use a model "
            "that genai-prices lists, or have budget give None for this one."
        )


def paid_for(responses: list[ModelResponse], counted: list[RequestUsage]) -> list[Usage]:
    """With the attempts that were rejected on the way to each.

    ``counted`` has the request's earlier responses, which a later one may list as its attempts.
    """
    paid = []
    for response in responses:
        paid += attempts_paid_for(response.failed_attempts or (), counted)
        paid.append(from_usage(response.usage, _cost(response)))
        counted.append(response.usage)
    return paid


def attempts_paid_for(
    attempts: Sequence[ModelRequestAttempt], counted: list[RequestUsage]
) -> list[Usage]:
    paid, unmatched = [], [_tokens(usage) for usage in counted]
    for usage in (attempt.usage for attempt in attempts if attempt.usage is not None):
        if _tokens(usage) in unmatched:
            unmatched.remove(_tokens(usage))
        else:
            paid.append(from_usage(usage))
            counted.append(usage)
    return paid


def _tokens(usage: RequestUsage) -> tuple[int, int]:
    return usage.input_tokens, usage.output_tokens


def _cost(response: ModelResponse) -> Decimal | None:
    """Pydantic AI prices only the responses that it gets whole."""
    if response.usage.cost is None:
        with suppress(LookupError, ValueError):
            return response.cost().total_price
    return response.usage.cost


def _unpriced(model: Model) -> str | None:
    """The name of a model whose responses will have no cost, as far as is known beforehand."""
    if isinstance(model, WrapperModel):
        return _unpriced(model.wrapped)
    if isinstance(model, FallbackModel):
        return next(filter(None, map(_unpriced, model.models)), None)
    # A model of the app's own may state its cost, as a reseller does. A scripted one says.
    if getattr(model, "_states_cost", model.provider is None or _is_reseller(model)):
        return None
    sample = ModelResponse(
        [],
        usage=RequestUsage(input_tokens=1),
        model_name=model.model_name,
        provider_name=model.system,
        provider_url=model.base_url,
        pricing_provider=compat.pricing_provider(model),
    )
    return model.model_id if _cost(sample) is None else None


def _is_reseller(model: Model) -> bool:
    return model.system == "openrouter" or "gateway" in (model.base_url or "")
