"""`jax.monitoring`: events that libraries record and listen for, and the times of compiling."""

from collections.abc import Callable

from sunsu.engine.base import activity

_OUR_EVENTS = {
    activity.Kind.TRACE: "/jax/core/compile/jaxpr_trace_duration",
    activity.Kind.COMPILE: "/jax/core/compile/backend_compile_duration",
}


class _Channel:
    """One kind of event, and its listeners."""

    def __init__(self) -> None:
        self.listeners: list[Callable[..., object]] = []
        self.register, self.unregister = self.listeners.append, self.listeners.remove

    def record(self, event: str, *values: float, **details: object) -> None:
        for listener in self.listeners:
            listener(event, *values, **details)


_CHANNELS = _events, _durations, _spans, _scalars = [_Channel() for _ in range(4)]

record_event = _events.record
record_event_duration_secs = _durations.record
record_event_time_span = _spans.record
record_scalar = _scalars.record
register_event_listener = _events.register
register_event_duration_secs_listener = _durations.register
register_event_time_span_listener = _spans.register
register_scalar_listener = _scalars.register
unregister_event_listener = _events.unregister
unregister_event_duration_listener = _durations.unregister
unregister_event_time_span_listener = _spans.unregister
unregister_scalar_listener = _scalars.unregister


def clear_event_listeners() -> None:
    """Forget every listener."""
    for channel in _CHANNELS:
        channel.listeners.clear()


def _record_span(span: activity.Span) -> None:
    if span.kind in _OUR_EVENTS:
        _durations.record(_OUR_EVENTS[span.kind], span.seconds, fun_name=span.name)


activity.listeners.append(_record_span)
