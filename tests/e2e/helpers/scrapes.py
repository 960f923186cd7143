"""GET /metrics, as Prometheus's own client reads it."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, daemon):
        self.text = daemon.ok("GET", "/metrics").body.decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def find(self, metric, **labels):
        return [s for s in self.samples if s.name == metric and labels.items() <= s.labels.items()]

    def __call__(self, metric, **labels):
        """The value of the one such sample, or None."""
        found = self.find(metric, **labels)
        assert len(found) <= 1
        return found[0].value if found else None
