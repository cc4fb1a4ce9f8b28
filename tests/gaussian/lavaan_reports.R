# Writes lavaan_reports.json. Run it in this folder, with PGMLATENT_REFERENCE_DATA set.
# It needs jsonlite, and was run with lavaan 0.6.14.
# The models are those of lavaan's tutorial and of the papers named, and variations on them.
library(lavaan)

factors <- "visual =~ x1 + x2 + x3; textual =~ x4 + x5 + x6; speed =~ x7 + x8 + x9"
with_factors <- function(text) paste(factors, ";", text)
growth_curve <- "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; s =~ 0*t1 + 1*t2 + 2*t3 + 3*t4"
democracy <- paste(
  "ind60 =~ x1 + x2 + x3; dem60 =~ y1 + a*y2 + b*y3 + c*y4; dem65 =~ y5 + d*y6 + e*y7 + f*y8;",
  "dem60 ~ g*ind60; dem65 ~ h*ind60 + k*dem60; y1 ~~ y5; y2 ~~ y4 + y6; y3 ~~ y7; y4 ~~ y8;",
  "y6 ~~ y8; a == d; b == e; c == f; share := g*k / (h + g*k); spread := sqrt(a^2 + e^2)"
)
wheaton <- paste(
  "ses =~ education + sei; alien67 =~ anomia67 + l*powerless67;",
  "alien71 =~ anomia71 + l*powerless71; alien71 ~ alien67 + ses; alien67 ~ ses;",
  "anomia67 ~~ u*anomia67 + anomia71; anomia71 ~~ u*anomia71"
)
traits <- "A =~ A2 + A3 + A4 + A5; E =~ E3 + E4 + E5"
items <- c("A2", "A3", "A4", "A5", "E3", "E4", "E5")
scores <- "holzinger_swineford"
blanks <- "holzinger_swineford_missing10"
case <- function(data, model, ..., call = "sem", against = NULL) {
  list(data = data, model = model, call = call, arguments = list(...), against = against)
}
invariant <- c("loadings", "intercepts")

cases <- list(
  "three factors" = case(scores, factors),
  "orthogonal factors" = case(
    scores, with_factors("visual ~~ 0*textual + 0*speed; textual ~~ 0*speed"),
    against = "three factors"
  ),
  "unit variances" = case(scores, factors, std.lv = TRUE),
  "fixed and started" = case(scores, paste(
    "visual =~ x1 + start(0.8)*x2 + (3/4)*x3; textual =~ x4 + x5 + x6;",
    "speed =~ NA*x7 + x8 + x9; speed ~~ 1*speed; x1 + x2 ~ 5*1"
  )),
  "second order" = case(scores, with_factors("g =~ visual + textual + speed")),
  "lavaan()" = case(scores, paste(
    "f =~ 1*x4 + x5 + x6; g =~ 1*x7 + x8 + x9; f ~~ f; g ~~ g;",
    paste0("x", 4:9, " ~~ x", 4:9, collapse = "; ")
  ), call = "lavaan"),
  "lavaan() with means" = case(scores, paste(
    "f =~ 1*x4 + x5 + x6; f ~~ f; x4 ~~ x4; x5 ~~ x5; x6 ~~ x6; f + x5 ~ 1"
  ), call = "lavaan"),
  "mediation" = case(scores, "x6 ~ c*x1 + b*x4; x4 ~ a*x1; ab := a*b; total := c + (a*b)"),
  "two mediators" = case(scores, paste(
    "x9 ~ b1*x7 + b2*x8 + 0*x1 + sex; x7 ~ a1*x1; x8 ~ a2*x1; x7 ~~ x8;",
    "contrast := a1*b1 - a2*b2"
  )),
  "MIMIC (Joreskog and Goldberger 1975)" = case(scores, with_factors("visual + speed ~ ageyr + sex")),
  "configural" = case(scores, factors, group = "school"),
  "scalar" = case(scores, factors, group = "school", group.equal = invariant, against = "configural"),
  "strict" = case(scores, factors, group = "school", group.equal = c(
    invariant, "residuals", "lv.variances", "lv.covariances"
  )),
  "partial" = case(scores, factors,
    group = "school", group.equal = invariant, group.partial = c("visual =~ x2", "x7 ~ 1")
  ),
  "metric with unit variances" = case(scores, factors,
    group = "school", group.equal = "loadings", std.lv = TRUE
  ),
  "values by group" = case(scores, paste(
    "visual =~ x1 + 0.5*x2 + c(0.6, 0.8)*x3; textual =~ x4 + c(a1, a2)*x5 + c(v, v)*x6;",
    "visual ~~ c(0, NA)*textual; gap := a1 - a2"
  ), group = "school"),
  "equal regressions" = case(scores, "f =~ x4 + x5 + x6; f ~ ageyr + sex; x9 ~ f",
    group = "school", group.equal = c(invariant, "regressions", "means")
  ),
  "growth with covariates" = case("demo_growth", paste(
    growth_curve, "; i + s ~ x1 + x2; t1 ~ c1; t2 ~ c2; t3 ~ c3; t4 ~ c4"
  ), call = "growth"),
  "growth with one variance" = case("demo_growth", paste(
    growth_curve, ";", paste0("t", 1:4, " ~~ v*t", 1:4, collapse = "; ")
  ), call = "growth"),
  "latent basis (Meredith and Tisak 1990)" = case("demo_growth",
    "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4; s =~ 0*t1 + 1*t2 + t3 + t4",
    call = "growth", estimator = "MLM"
  ),
  "democracy (Bollen 1989)" = case("political_democracy", democracy),
  "alienation (Wheaton et al. 1977)" = case("wheaton_cov", wheaton, sample.nobs = 932),
  "marks (Mardia et al. 1979)" = case(
    "marks", "closed =~ mechanics + vectors; open =~ algebra + analysis + statistics"
  ),
  "butterfly (Whittaker 1990)" = case("marks", paste(
    "mechanics ~ vectors + algebra; vectors ~ algebra; statistics ~ algebra + analysis;",
    "analysis ~ algebra; mechanics ~~ 0*statistics"
  )),
  "blanks" = case(blanks, factors, missing = "ml"),
  "blanks in groups" = case("bfi", traits, missing = "ml", group = "gender", group.equal = invariant),
  "blank covariates" = case("bfi", paste(traits, "; A + E ~ age + education"),
    missing = "ml", fixed.x = FALSE
  ),
  "MLR with blanks" = case(blanks, factors, missing = "ml", estimator = "MLR"),
  "MLR with covariates" = case(scores, with_factors("visual + speed ~ ageyr + sex"), estimator = "MLR"),
  "MLR configural" = case(scores, factors, group = "school", estimator = "MLR"),
  "MLR scalar" = case(scores, factors,
    group = "school", group.equal = invariant, estimator = "MLR", against = "MLR configural"
  ),
  "MLM scalar" = case(scores, factors, group = "school", group.equal = invariant, estimator = "MLM"),
  "clusters" = case("bfi", traits, missing = "ml", cluster = "age", estimator = "MLR"),
  "sampling weights" = case(scores, factors, sampling.weights = "ageyr", estimator = "MLR"),
  "LSAT (Bock and Lieberman 1970)" = case("lsat6", "f =~ Q1 + Q2 + Q3 + Q4 + Q5", ordered = paste0("Q", 1:5)),
  "ordinal" = case("bfi", traits, ordered = items),
  "ordinal with a cross-loading" = case("bfi", paste(traits, "; E =~ A5; A2 ~~ A3"),
    ordered = items, against = "ordinal"
  ),
  "ordinal and continuous" = case("bfi", traits, ordered = items[1:5]),
  "ordinal MIMIC (Muthen 1984)" = case("bfi", paste(traits, "; A + E ~ age + gender"), 
    ordered = items[-7], centred = c("age", "gender")
  ),
  "ordinal MIMIC" = case("bfi", paste(traits, "; A ~ age + gender"),
    ordered = items, centred = c("age", "gender")
  ),
  "ordinal mediation" = case("bfi", "A5 ~ b*A3 + c*gender; A3 ~ a*gender; ab := a*b", ordered = c("A3", "A5")),
  "ordinal configural" = case("bfi", traits, ordered = items, group = "gender"),
  "ordinal invariance" = case("bfi", traits,
    ordered = items, group = "gender", group.equal = c("thresholds", "loadings"),
    against = "ordinal configural"
  ),
  "ordinal and continuous invariance" = case("bfi", traits,
    ordered = items[1:5], group = "gender", group.equal = invariant
  )
)

measures <- c(
  "logl", "npar", "chisq", "df", "baseline.chisq", "baseline.df", "cfi", "tli", "rmsea",
  "rmsea.ci.lower", "rmsea.ci.upper", "rmsea.pvalue", "srmr", "chisq.scaled", "cfi.scaled",
  "tli.scaled", "rmsea.scaled", "rmsea.ci.lower.scaled", "rmsea.ci.upper.scaled"
)
fits <- list()
for (name in names(cases)) {
  case <- cases[[name]]
  path <- file.path(Sys.getenv("PGMLATENT_REFERENCE_DATA"), "tables", paste0(case$data, ".csv"))
  arguments <- c(list(model = case$model), case$arguments)
  if (is.null(arguments$sample.nobs)) {
    arguments <- c(arguments, list(data = read.csv(path), meanstructure = TRUE))
  } else {
    arguments$sample.cov <- as.matrix(read.csv(path, row.names = 1))
  }
  for (column in arguments$centred) arguments$data[[column]] <- c(scale(arguments$data[[column]], scale = FALSE))
  arguments$centred <- NULL
  if (name == "lavaan()") arguments$int.ov.free <- TRUE
  if (!is.null(arguments$ordered)) arguments[c("missing", "parameterization")] <- c("pairwise", "theta")
  fit <- fits[[name]] <- do.call(case$call, arguments)

  found <- parameterEstimates(fit, remove.eq = TRUE)
  standard <- standardizedSolution(fit, remove.eq = TRUE)
  found[c("std", "std.se")] <- standard[c("est.std", "se")]
  if (is.null(found$group)) found$group <- 1
  figures <- fitMeasures(fit)
  indices <- modindices(fit, sort. = TRUE)
  if (is.null(indices$group)) indices$group <- rep(1, nrow(indices))
  cases[[name]] <- c(case[!sapply(case, is.null)], list(
    parameters = found[found$op != "~*~", c("lhs", "op", "rhs", "group", "est", "se", "std", "std.se")],
    measures = as.list(figures[intersect(measures, names(figures))]),
    indices = head(indices[c("lhs", "op", "rhs", "group", "mi", "epc")], 5)
  ))
  if (!is.null(case$against)) {
    test <- lavTestLRT(fit, fits[[case$against]])
    cases[[name]]$difference <- unlist(test[2, c("Chisq diff", "Df diff")])
  }
}
lines <- sapply(cases, jsonlite::toJSON, dataframe = "values", auto_unbox = TRUE, digits = 5, na = "null")
writeLines(paste0("{\n", paste0('"', names(cases), '": ', lines, collapse = ",\n"), "\n}"), "lavaan_reports.json")
