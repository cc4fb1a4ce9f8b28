"""The sampler of the pooled model, which has one strength, one leak and one activity."""
