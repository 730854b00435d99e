"""A package for each agent framework, and `watch`, which picks the one that fits an agent."""
