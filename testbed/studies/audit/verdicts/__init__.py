"""What the audits of losses and of metrics share: the test for bias, and its conclusions."""
