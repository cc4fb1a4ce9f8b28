"""The sampler of the unpooled model, in which each link, sign and cause has its own rate."""
