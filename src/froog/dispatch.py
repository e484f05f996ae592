"""Watch or steer every primitive that runs, with a `Mode` of your own. See docs/tour.md."""

from froog.core.dispatch import Mode, TraceError, context, using

__all__ = ["Mode", "TraceError", "context", "using"]
