"""Models of series: hidden Markov models, linear state-space models, and cameras."""
