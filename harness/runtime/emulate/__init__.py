"""Everything that is not real: step limits, CUDA on a CPU and tiny models. A plain watch imports none of it."""
