# What TRL's commands share here: a few steps on the CPU.
use_cpu: true
bf16: false
output_dir: out
max_steps: 6
logging_steps: 1
per_device_train_batch_size: 4
learning_rate: 1.0e-3
