"""The parts that the benchmarks share: a provider, agents, and the proxies to compare."""
