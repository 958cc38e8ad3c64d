from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    """One scrape of each proxy. `scrape(name, **labels)` sums the samples that match."""

    def __init__(self, *proxies):
        self.texts = [p.http.get(p.admin_url + "/metrics").raise_for_status().text for p in proxies]
        families = (f for text in self.texts for f in text_string_to_metric_families(text))
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        named = (sample for sample in self.samples if sample.name == "loopguard_" + name)
        return sum(sample.value for sample in named if labels.items() <= sample.labels.items())
