"""Binding a fit to its data again, for the reports that need more than the fit keeps."""

import math
from typing import TYPE_CHECKING, Any

from pgmlatent.core.errors import DataError, held_warnings
from pgmlatent.data.design import SampledUnits, SamplingDesign
from pgmlatent.families.gaussian.report.moments import MomentFit

if TYPE_CHECKING:
    from pgmlatent.families.gaussian.report.result import GaussianFit


def moment_fits(fit: "GaussianFit", data: Any) -> tuple[list[MomentFit], SampledUnits | None]:
    """Return each group of the fit as a function of its moments, and any design of the rows."""
    design = SamplingDesign(fit._weights, fit.cluster, fit.sampling_weights)
    with held_warnings():  # The fit has given them.
        bound_model, start, _, units, _ = fit.model._bound_by_design(data, design, fit.model)
    fits: list[MomentFit] = bound_model.moment_fits(start)
    scoring, point = fits[0].scoring, fits[0].point
    found = scoring.objective(point, scoring.flat(point))[0]
    expected = -fit.chi_square / 2 if fit.estimate == "dwls" else fit.log_likelihood
    if not math.isclose(found, expected, rel_tol=1e-7, abs_tol=1e-4):
        raise DataError("These are not the data that were fitted. Pass those, or fit again.")
    return fits, units
