import pytest

import pgmlatent as pgl

FACTOR = "f [latent]; f -> a [beta=1]; f -> {b c}"


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("f =~ a + b + c", FACTOR),
        ("f =~ a +\n  b # a comment with := in it\n + c ! another", FACTOR),
        ("f = ~ a; f =~ b + start(2)*c", FACTOR),
        ("# From a script\nmodel <- '\n f =~ a + b + c # three\n'\n", FACTOR),
        ("f =~ NA*a + b; f ~~ 1*f", "f [latent, variance=1]; f -> a [beta=free]; f -> b"),
        ("f =~ a + l*b + l*c", "f [latent]; f -> a [beta=1]; f -> {b c} [label=l]"),
        ("f =~ -1*a + 2e-1*b", "f [latent]; f -> a [beta=-1]; f -> b [beta=0.2]"),
        ("f =~ a", "f [latent]; f -> a [beta=1]; a [variance=0]"),
        ("y ~ x1 + x2", "x1 [covariate]; x2 [covariate]; {x1 x2} -> y"),
        ("y + z ~ x", "x [covariate]; x -> {y z}; y <-> z"),
        ("y + z ~ x; y ~~ 0*z", "x [covariate]; x -> {y z}"),
        ("y \N{SMALL TILDE} + x", "x [covariate]; x -> y"),
        ("f =~ a + b + c; p =~ 0; a ~ 1*p", FACTOR + "; p [latent]; p -> a [beta=1]"),
        ("p =~ 0; p ~ x; y ~ x", "p [latent]; x [covariate]; x -> {p y}"),
        ("p =~ 0; p =~ a", "p [latent]; p -> a [beta=free]"),
        ("f =~ a + b + c; d =~ 1*f", FACTOR + "; d [latent]; d -> f [beta=1]; f [variance=0]"),
        ("f =~ a + b + c; d =~ f; f ~~ f", FACTOR + "; d [latent]; d -> f [beta=1]"),
        (
            "y ~ (1/2)*x + sqrt(4)*z",
            "x [covariate]; z [covariate]; x -> y [beta=0.5]; z -> y [beta=2]",
        ),
        ("y ~ (-2^2 + 2^-1)*x", "x [covariate]; x -> y [beta=-3.5]"),
        ("y ~ a*x; a == 1/4", "x [covariate]; x -> y [beta=0.25, label=a]"),
        (
            "y ~ a*x + b*z\nd := a *\n  b\na == b",
            'defined="d := a*b"; equal="a == b"; x [covariate]; z [covariate]; '
            "x -> y [label=a]; z -> y [label=b]",
        ),
        (
            "f =~ c(1, NA)*a + c(u, v)*b",
            'f [latent]; f -> a [beta="c(1, free)"]; f -> b [label="c(u, v)"]',
        ),
        (
            "y ~ prior('normal(1,2)')*x + prior('normal(0, 10)')*1",
            'x [covariate]; y [intercept_prior="normal(0, 10)"]; x -> y [prior="normal(1, 2)"]',
        ),
        ("y ~ m; m ~ x", "x [covariate]; x -> m -> y"),
        ("a ~~ 0.3*b; a ~ 2*1", "a [intercept=2]; a <-> b [covariance=0.3]"),
        ("f =~ a + b + c; f ~ 1; a ~ 0", FACTOR + "; f [intercept=free]; a [intercept=0]"),
        (
            "f =~ a + b + c; g =~ d + é.1",
            FACTOR + "; g [latent]; g -> d [beta=1]; g -> é.1; f <-> g",
        ),
    ],
)
def test_a_model_is_read_with_the_defaults_of_sem(text, meaning):
    graph = pgl.Graph.from_lavaan(text)
    assert graph == pgl.Graph.parse(meaning) == pgl.Graph.parse(str(graph))
    assert (
        graph == pgl.Graph.from_dot(graph.to_dot()) == pgl.Graph.from_networkx(graph.to_networkx())
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("y ~ a*x\nd := 2*b", "uses 'b', but no parameter"),
        ("y ~ a*x; d := e; e := d", "depends on itself"),
        ("y ~ a*x; d := a; d := 2*a", "defined twice"),
        ("y ~ a*x; a := 2", "both a label and a defined"),
        ("y ~ a*x; d := system(a)", r"function system\(\) is not supported"),
        ("y ~ a*x; d := __import__('os')", "line 1"),
        ("y ~ a*x + b*z; a == (b + 1)^2", "equality constraint must set one label"),
        ("y ~ a*x + b*z; a + b == 0", "equality constraint must set one label"),
        ("y ~ a*x + b*z; d := a*b; d == 0", "constraint on a defined"),
        ("y ~ a*x; a == q", "no parameter has the label 'q'"),
        ("y ~ (1/0)*x", "not a finite number"),
        ("y ~ (2*a)*x", "numbers alone"),
        ("level: 1\nf =~ a + b", "levels"),
        ("y ~ prior('dnorm(0, 1)')*x", "normal.0.5, 0.1"),
        ("y ~~ prior('gamma(1, 0.5)')*y", "for coefficients and intercepts"),
        ("y ~ a*x; a > 0", "inequality"),
        ("y ~ a*x; a <-1", "inequality"),
        ("f <~ a + b", "composites"),
        ("a | t1", "thresholds"),
        ("a ~*~ a", "scaling"),
        ("y ~ x:z", "interactions"),
        ("f =~ c(1, b)*a", "both numbers and labels"),
        ("f =~ a + lower(0)*b", "lower"),
        ('efa("e")*f =~ a + b', "exploratory"),
        ("f =~ a + equal('f=~z')*b", "no parameter"),
        ("f =~ 1*a; f =~ 2*a", "second value"),
        ("y ~ 1*x + start(2)*x", "fixed, so it takes no start"),
        ("f =~ a +", "line 1"),
        ("a ~ b; b ~ a", "cycle"),
        ("# nothing", "no formula"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(text, cause):
    with pytest.raises(pgl.SpecError, match=cause):
        pgl.Graph.from_lavaan(text)


def test_ordered_marks_ordinal_nodes():
    found = pgl.Graph.from_lavaan("f =~ a + b + c", ordered=["b"])
    assert found == pgl.Graph.parse(FACTOR + "; b [ordinal]")
    text = "f =~ a + b; y ~ f + x"
    assert pgl.Graph.from_lavaan(text, ordered=True) == pgl.Graph.from_lavaan(
        text, ordered=[*"aby"]
    )
    with pytest.raises(pgl.SpecError, match="'z'"):
        pgl.Graph.from_lavaan("f =~ a + b + c", ordered="z")


@pytest.mark.parametrize("intercept", ["0*1", "0", "0.5*1", "1"])
def test_the_intercept_of_an_ordinal_node_changes_nothing(intercept):
    """lavaan frees every threshold, and they absorb it."""
    found = pgl.Graph.from_lavaan(f"u ~ x; u ~ {intercept}", ordered="u")
    assert found == pgl.Graph.parse("x [covariate]; u [ordinal]; x -> u")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("u ~ x; u ~ m*1", "ordinal node 'u' has a label"),
        ("y ~ u; y ~ 0*1", "'y' depends on an ordinal node"),
        ("f =~ y + z; f ~ u; y + z ~ m*1", "'y' depends on an ordinal node"),
    ],
)
def test_intercepts_that_would_constrain_thresholds_are_refused(text, cause):
    with pytest.raises(pgl.SpecError, match=cause):
        pgl.Graph.from_lavaan(text, ordered="u")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_file_is_read_as_people_save_it(encoding, tmp_path):
    (tmp_path / "model.R").write_bytes("# Modèle\r\nf =~ a + b + c\r\n".encode(encoding))
    assert pgl.read_graph(tmp_path / "model.R") == pgl.Graph.parse(FACTOR)
