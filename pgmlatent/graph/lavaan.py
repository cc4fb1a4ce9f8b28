"""A lavaan model as a graph, with the defaults of `sem`, `growth` or `lavaan`."""

from dataclasses import dataclass
from itertools import combinations

from pgmlatent.core.errors import SpecError, listed, suggestion
from pgmlatent.graph.arithmetic import evaluation_order, write_definitions
from pgmlatent.graph.lavaan_syntax import (
    LavaanModel,
    LavaanParameter,
    error_at,
    parsed,
)
from pgmlatent.graph.spec import (
    WHOLE_GRAPH,
    GraphSpec,
    by_group_text,
    group_values,
    require_few_edges,
)

DEFAULTS = ("sem", "cfa", "growth", "lavaan")


def read(text: str, ordered: tuple[str, ...] | bool, defaults: str, std_lv: bool) -> GraphSpec:
    """Parse lavaan's syntax into the plain data of a graph. The `ordered` nodes are ordinal."""
    model = parsed(text)
    spec = model.spec
    if isinstance(ordered, bool):
        children = {key[2] for key in model.parameters if ordered and key[1] == "->"}
        observed = (n for n in spec.nodes if "latent" not in spec.attributes.get(n, ()))
        ordered = tuple(node for node in observed if node in children)
    for node in ordered:
        if node not in spec.nodes:
            raise SpecError(
                f"ordered names {node!r}, which is absent. {suggestion(node, spec.nodes)}"
            )
        spec.set(node, "ordinal", True)
    _resolve_formulas(list(model.parameters.values()))
    _resolve_equalities(model)
    _Defaults(model, defaults, std_lv).add()
    _free_thresholds(ordered, model)
    for parameter in model.parameters.values():
        if not parameter.is_phantom:
            _add_parameter(spec, parameter)
    return spec


def _add_parameter(spec: GraphSpec, parameter: LavaanParameter) -> None:
    key, value = parameter.key, parameter.value
    is_latent = ["latent" in spec.attributes.get(end, ()) for end in key[::2]]
    if len(key) == 2:
        place, name = key
        if value is None and name == "intercept" and is_latent[0]:
            value = "free"
        given = {name: value, f"{name}_label": parameter.label, f"{name}_prior": parameter.prior}
    elif key[1] == "->":
        place = spec.add_edge(*key)
        given = {"beta": value, "label": parameter.label, "prior": parameter.prior}
        is_loading = parameter.operator == "=~"
        if is_loading != (is_latent == [True, False]):
            given["role"] = "loading" if is_loading else "regression"
    elif value != 0 or parameter.label:
        place = spec.add_edge(parameter.left, "<->", parameter.right)
        given = {"covariance": value, "label": parameter.label}
    else:
        return
    spec.update(place, {name: setting for name, setting in given.items() if setting is not None})


def _resolve_formulas(parameters: list[LavaanParameter]) -> None:
    """Give one label to parameters that are tied by a formula, as in equal("f=~b")."""
    named = {
        f"{parameter.left}{parameter.operator}{parameter.right}": parameter
        for parameter in parameters
    }
    for parameter in parameters:
        if (label := parameter.label) is not None and label in named:
            parameter.label = named[label].label = named[label].label or label
        elif label is not None and "~" in label:
            raise SpecError(f"The lavaan model has no parameter {label!r} to be equal to.")


def _resolve_equalities(model: LavaanModel) -> None:
    """Fix the parameters that `==` sets, and record the equal labels and the definitions."""
    labelled = [parameter for parameter in model.parameters.values() if parameter.label]
    known = {name for parameter in labelled for name in group_values(parameter.label)}
    evaluation_order(model.definitions, known)
    pairs = []
    for token, other in model.equalities:
        for label in [str(token), other] if isinstance(other, str) else [str(token)]:
            if label in model.definitions:
                raise error_at(token, "a constraint on a defined parameter is not supported.")
            if label not in known:
                hint = suggestion(label, sorted(known))
                raise error_at(token, f"no parameter has the label {label!r}. {hint}")
        if isinstance(other, str):
            pairs.append(f"{token} == {other}")
            continue
        for parameter in labelled:
            if token in (labels := group_values(parameter.label)):
                values = [other if label == token else "free" for label in labels]
                parameter.set("value", by_group_text(values), token)
    statements = {"equal": "; ".join(pairs), "defined": write_definitions(model.definitions)}
    model.spec.update(WHOLE_GRAPH, {name: text for name, text in statements.items() if text})


@dataclass
class _Defaults:
    """What lavaan's function of this `name` assumes about the parameters that are not written."""

    model: LavaanModel
    name: str
    std_lv: bool

    def __post_init__(self) -> None:
        spec = self.model.spec
        self.written: dict[str, list[LavaanParameter]] = {"=~": [], "~": [], "~~": [], "~1": []}
        for parameter in self.model.parameters.values():
            self.written[parameter.operator].append(parameter)
        self.latent = [node for node in spec.nodes if "latent" in spec.attributes.get(node, ())]
        self.indicators = [loading.right for loading in self.written["=~"]]
        self.outcomes = {slope.left for slope in self.written["~"]}
        self.predictors = {slope.right for slope in self.written["~"]}

    def add(self) -> None:
        spec, is_automatic = self.model.spec, self.name != "lavaan"
        for node in self.latent:
            loadings = [loading for loading in self.written["=~"] if loading.left == node]
            self._set_scale(node, loadings)
            only = loadings[0].right if len(loadings) == 1 else ""
            is_ordinal = "ordinal" in spec.attributes.get(only, ())
            if (
                is_automatic
                and self.indicators.count(only) == 1
                and not (is_ordinal or only == node)
            ):
                self._assume("~~", only, only, 0.0)
        moments = self.written["~~"] + self.written["~1"]
        with_moments = {end for moment in moments for end in (moment.left, moment.right)}
        modelled = {*self.latent, *self.indicators, *self.outcomes, *with_moments}
        for node in self.predictors - modelled:
            spec.attributes[node] = {"covariate": True}
        nodes = [node for node in spec.nodes if node in modelled]
        continuous = [node for node in nodes if "ordinal" not in spec.attributes.get(node, ())]
        if is_automatic:
            self._add_covariances()
        else:
            for node in continuous:
                self._assume("~~", node, node, 0.0)
        # Without any `~ 1`, lavaan() has no means, which is the same as having them all free.
        if self.name == "growth" or (self.name == "lavaan" and self.written["~1"]):
            if ordinal := [node for node in nodes if node not in continuous]:
                raise SpecError(
                    f"Ordinal nodes ({listed(ordinal)}) are not supported with the means of "
                    f"{self.name}(), which would need thresholds that are equal between nodes."
                )
            for node in nodes:
                is_free = self.name == "growth" and node in self.latent
                self._assume("~1", node, "", None if is_free else 0.0)

    def _assume(self, operator: str, left: str, right: str, value: float | None = None) -> None:
        parameter = LavaanParameter(operator, left, right, value)
        self.model.parameters.setdefault(parameter.key, parameter)

    def _set_scale(self, node: str, loadings: list[LavaanParameter]) -> None:
        """Fix a factor's first loading at 1 or, with `std_lv`, its variance."""
        first = loadings[0]
        if self.std_lv and (node, "variance") not in self.model.parameters:
            self._assume("~~", node, node, 1.0)
            self.model.spec.set(node, "standardized", True)
            return
        if self.name != "lavaan" and not self.std_lv and first.value is None:
            first.value = 1.0 if first.start is None else first.start
        if not any(loading.value for loading in loadings):
            # These are marked as free, because the network would otherwise choose a marker.
            slopes = [slope for slope in self.written["~"] if slope.right == node]
            for coefficient in loadings + slopes:
                if coefficient.value is None:
                    coefficient.value = "free"

    def _add_covariances(self) -> None:
        """Correlate the exogenous factors, and the final outcomes."""
        dependent = {*self.outcomes, *self.indicators}
        exogenous = [node for node in self.latent if node not in dependent]
        final = self.outcomes.difference(self.predictors, self.indicators)
        for nodes in (exogenous, [node for node in self.model.spec.nodes if node in final]):
            require_few_edges(len(nodes) ** 2 // 2)
            for pair in combinations(nodes, 2):
                self._assume("~~", *pair)


def _free_thresholds(ordered: tuple[str, ...], model: LavaanModel) -> None:
    """Free the intercept of each ordinal node, which stands for lavaan's first threshold.

    lavaan fixes the intercept and frees every threshold, and here the first threshold is zero. The
    two agree if the intercepts of the node's observed descendants can absorb the shift.
    """
    parameters = model.parameters
    children: dict[str, list[str]] = {}
    for key in parameters:
        if key[1] == "->":
            children.setdefault(key[0], []).append(key[2])
    for node in ordered:
        intercept = parameters.pop((node, "intercept"), None)
        if intercept is not None and intercept.label:
            raise SpecError(
                f"The intercept of the ordinal node {node!r} has a label, which is not supported. "
                "Its thresholds are free, so the label constrains nothing in lavaan. Remove it."
            )
    latent = {parameter.left for parameter in parameters.values() if parameter.operator == "=~"}
    shifted = list(ordered)
    for node in shifted:
        for child in children.get(node, ()):
            intercept = parameters.get((child, "intercept"))
            if child in latent and child not in shifted:
                shifted.append(child)
            elif child not in latent and intercept and intercept.is_constrained:
                raise SpecError(
                    f"{child!r} depends on an ordinal node, so a fixed or labelled intercept for "
                    "it is not supported. Remove that intercept's formula."
                )
