"""What the fit of a Gaussian network reports beyond its estimates."""
