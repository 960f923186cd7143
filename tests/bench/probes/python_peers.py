"""python_peers.py TRACER SPANS: prints the CPU time of one `with` span of that tracer, in ns."""

import sys
import time
import timeit


def each_ns(code, count, **names):
    timer = timeit.Timer(code, timer=time.thread_time_ns, globals=names)
    timer.timeit(count // 4)
    return timer.timeit(count) / count


def span_ns(span, count):
    return each_ns("with span('step'): pass", count, span=span) - each_ns("pass", count)


def viztracer(count):
    from viztracer import VizTracer

    return span_ns(VizTracer(verbose=0).log_event, count)


def viztracer_call(count):
    """Its fastest way to a span: what it adds to a function that it traces."""
    from viztracer import VizTracer

    plain_ns = each_ns("step()", count, step=lambda: None)
    tracer = VizTracer(verbose=0)
    tracer.start()
    traced_ns = each_ns("step()", count, step=lambda: None)
    tracer.stop()
    return traced_ns - plain_ns


def opentelemetry(count):
    """With no processor or exporter: the least that the SDK can cost."""
    from opentelemetry.sdk.trace import TracerProvider

    return span_ns(TracerProvider().get_tracer("bench").start_as_current_span, count)


def opentelemetry_off(count):
    from opentelemetry.trace import NoOpTracer

    return span_ns(NoOpTracer().start_as_current_span, count)


def main():
    tracers = (viztracer, viztracer_call, opentelemetry, opentelemetry_off)
    print({tracer.__name__: tracer for tracer in tracers}[sys.argv[1]](int(sys.argv[2])))


if __name__ == "__main__":
    main()
