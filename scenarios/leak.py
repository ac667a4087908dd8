"""For coat_published.yaml: what repeated test pairs give away to a model that learns nothing."""

from testbed.models import Model


class ClickedFirst(Model):
    """Items that the user already clicked, then the most popular. Like its rivals it sees 70% of the clicks."""

    uses_propensity = False

    def learn(self, observed, seed):
        clicks = observed.clicks.toarray() * (seed.generator("split").random(observed.shape) < 0.7)
        return clicks * (len(clicks) + 1) + clicks.sum(axis=0)
