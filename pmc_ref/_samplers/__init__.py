"""What the samplers rest on: envelopes, proposals, Gibbs updates and warm-up."""
