"""What `evidence` returns."""

from dataclasses import dataclass

from pgmlatent.core.report import Report, Reported

KINDS = {
    "exact": "exact",
    "estimate": "an estimate",
    "lower_bound": "a lower bound",
    "approximation": "an approximation",
}


@dataclass(frozen=True, repr=False, kw_only=True)
class Evidence(Reported):
    """The natural log of the probability of the rows, in their order, with all constants.

    `kind` is "exact", "estimate", "lower_bound" or "approximation". `std_error` is the Monte
    Carlo error alone, so it says nothing of the gap that a bound or an approximation leaves.
    `log_aliases` is the log of the number of copies that relabelling hidden states makes of each
    posterior mode. It is never added to `log_evidence`.

    >>> import pandas as pd, pgmlatent as pgl
    >>> tosses = pd.DataFrame({"coin": ["heads", "heads", "tails", None]})
    >>> found = pgl.DiscreteNetwork("coin").evidence(tosses)
    >>> round(found.log_evidence, 3), found.kind, found.reliable
    (-2.485, 'exact', True)
    """

    log_evidence: float
    std_error: float
    kind: str
    method: str
    reliable: bool
    notes: tuple[str, ...]
    seconds: float
    log_aliases: float

    def _report(self) -> Report:
        error = f" +- {self.std_error:.3f}" * (self.std_error > 0)
        verdict = f"{self.method}: {KINDS[self.kind]}" + ", NOT reliable" * (not self.reliable)
        line = f"log evidence {self.log_evidence:.3f}{error} ({verdict})"
        return Report.of([line], None, self.notes)
