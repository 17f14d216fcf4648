"""An application gateway for iacp that checks EMILIA receipts. See docs/sessions.md."""

from .gateway import Gateway, Handler, Request
from .receipts import Policy, Violation
from .store import Store

__all__ = ["Gateway", "Handler", "Policy", "Request", "Store", "Violation"]
