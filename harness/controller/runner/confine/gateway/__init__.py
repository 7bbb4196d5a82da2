"""The one way out of a confined job's network. It passes reads, and holds back all else."""
