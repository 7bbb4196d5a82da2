kind: slurm
minutes: 60 # for each cell
